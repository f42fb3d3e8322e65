"""Install the package as users do, into fresh environments."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

# One worker runs them all, since two builds in one folder would collide.
pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("builds")]

ROOT = Path(__file__).parent.parent
USE_OPS = """
import numpy, chainer_deconv
print(chainer_deconv.ops.deconvolution(numpy.ones((1, 1, 2)), numpy.ones((1, 1, 2))).sum())
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return folder


@pytest.fixture
def run(tmp_path):
    """Runs the programs of a new environment, away from the checkout and from any wheel cache."""
    folder = tmp_path / "an environment"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    # The compiler may be ccache's, which saves minutes.
    tools = [str(Path(each).parent) for each in (sys.executable, shutil.which("g++")) if each]
    path = os.pathsep.join([str(folder / "bin"), *tools, os.defpath])
    base = {**os.environ, "PATH": path, "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}

    def run_there(*command, **variables):
        return subprocess.check_output(command, cwd=tmp_path, env=base | variables, text=True)

    return run_there


@pytest.mark.parametrize("installer", ["bundled pip", "newest pip", "uv"])
def test_wheel_then_chainer(dist, run, installer):
    run("pip", "install", "--upgrade", "setuptools", *dist.glob("*.whl"))
    assert run("python", "-c", USE_OPS) == "4.0\n"
    assert "chainer-deconv install-chainer" in run("chainer-deconv", "doctor")
    if installer == "newest pip":
        run("pip", "install", "--upgrade", "pip")
    elif installer == "uv":
        run("pip", "uninstall", "--yes", "pip")
    run("chainer-deconv", "install-chainer", "--with", "chainercv", CC="none", CXX="none")
    assert (
        run("python", "-c", "import importlib.util as u; print(u.find_spec('tests'))") == "None\n"
    )
    code = (
        "import chainercv, chainer.testing, setuptools; print(setuptools.__version__.split('.')[0])"
    )
    assert int(run("python", "-c", code)) >= 81


def test_the_wheel_has_every_source(dist):
    with zipfile.ZipFile(*dist.glob("*.whl")) as wheel:
        shipped = set(wheel.namelist())
    for suffix in "py", "cu", "cuh", "cl", "h":
        sources = {
            str(path.relative_to(ROOT)) for path in ROOT.glob(f"chainer_deconv/**/*.{suffix}")
        }
        assert sources and sources <= shipped


def test_sdist(dist, run):
    run("pip", "install", *dist.glob("*.tar.gz"))
    assert run("python", "-c", USE_OPS) == "4.0\n"
    assert re.search("native +working", run("chainer-deconv", "doctor"))


def test_sdist_without_a_compiler(dist, run):
    run("pip", "install", *dist.glob("*.tar.gz"), CC="no-compiler", CXX="no-compiler")
    assert run("python", "-c", USE_OPS) == "4.0\n"
    report = run("chainer-deconv", "doctor")
    assert re.search(r"native +not installed: .*not compiled.*install a C\+\+17 compiler", report)
    assert re.search("numpy +working", report)


def test_git_url(run):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    run("pip", "install", f"git+{ROOT.as_uri()}")
    assert run("python", "-c", USE_OPS) == "4.0\n"
