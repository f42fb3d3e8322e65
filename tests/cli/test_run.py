"""``chainer-deconv run`` is ``python``, patched."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest
from programs import COMMAND, attempt, output

import chainer_deconv

REPORT = """
import sys
print(__name__, __file__, sys.argv, sys.path, "chainer" in sys.modules)
sys.exit(int(sys.argv[1]))
"""

WORKERS = """
import multiprocessing, subprocess, sys

def is_patched():
    from chainer.functions.connection.convolution_nd import ConvolutionND
    return hasattr(ConvolutionND.forward, "__wrapped__")

if __name__ == "__main__":
    found = []
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(is_patched))
    code = "import program; print(program.is_patched())"
    found.append(subprocess.check_output([sys.executable, "-c", code]).strip() == b"True")
    print({is_patched(), *found})
"""


@pytest.mark.parametrize("start", [["program.py"], ["-m", "program"], ["-u", "./program.py"]])
@pytest.mark.parametrize("arguments", [["0"], ["3", "--help", "-m", "--", "a b", "$HOME;"]])
def test_same_as_python(tmp_path, start, arguments):
    (tmp_path / "program.py").write_text(REPORT)
    plain, ours = (
        attempt(*launcher, *start, *arguments, cwd=tmp_path)
        for launcher in ([sys.executable], [*COMMAND, "run"])
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (int(arguments[0]), plain.stdout, "")


@pytest.mark.parametrize("code", ["1 / 0", "import os; os.kill(os.getpid(), 15)"])
def test_failures_are_those_of_python(code):
    plain, ours = attempt(sys.executable, "-c", code), attempt(*COMMAND, "run", "-c", code)
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


@pytest.mark.parametrize("hook", ["1", "0"])
def test_workers_are_patched(tmp_path, hook):
    (tmp_path / "program.py").write_text(WORKERS)
    found = output(*COMMAND, "run", "program.py", cwd=tmp_path, CHAINER_DECONV_HOOK=hook)
    assert found == "{True}"


@pytest.mark.parametrize(
    ("value", "expected", "remark"),
    [
        ("-activation", True, ""),
        ("activation", False, ""),
        ("0", True, ""),
        ("cnov", False, "'cnov'"),
    ],
)
def test_the_variable_chooses_families(tmp_path, value, expected, remark):
    (tmp_path / "program.py").write_text(WORKERS)
    code = "import program; print(program.is_patched())"
    done = attempt(*COMMAND, "run", "-c", code, cwd=tmp_path, CHAINER_DECONV_PATCH=value)
    assert done.stdout == f"{expected}\n" and (remark in done.stderr if remark else not done.stderr)


def test_nothing_is_patched_unasked(tmp_path):
    (tmp_path / "program.py").write_text(WORKERS)
    assert output(sys.executable, "program.py", cwd=tmp_path) == "{False}"


@pytest.mark.parametrize(
    "first", ["import chainer_deconv.links", "from chainer_deconv import patch", "import chainermn"]
)
def test_any_import_order(tmp_path, first):
    (tmp_path / "program.py").write_text(WORKERS)
    code = f"{first}; import program; print(program.is_patched())"
    assert output(*COMMAND, "run", "-c", code, cwd=tmp_path) == "True"


def test_package_that_is_only_on_the_path(tmp_path):
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    (tmp_path / "program.py").write_text(WORKERS + "    print(sys.is_customized)\n")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.is_customized = True")
    folders = tmp_path, Path(chainer_deconv.__file__).parents[1], sysconfig.get_path("purelib")
    command = [tmp_path / "bare/bin/python", "-m", "chainer_deconv", "run", "program.py"]
    found = output(*command, cwd=tmp_path, PYTHONPATH=os.pathsep.join(map(str, folders)))
    assert found.split() == ["{True}", "True"]


def test_a_program_is_required():
    done = attempt(*COMMAND, "run")
    assert done.returncode == 2 and "usage: chainer-deconv run" in done.stderr
