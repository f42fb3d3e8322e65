"""``chainer-deconv install-chainer``."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

VERSIONS = {"chainer": "7.8.1", "chainercv": "0.13.1"}
# They are published only as source, and their setup.py imports pkg_resources.
BUILD_CONSTRAINT = "setuptools<81"
# ChainerCV's one extension no longer compiles. A repair stands in for it.
WITHOUT_EXTENSIONS = "[global]\next_modules =\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with", dest="others", action="append", default=[], choices=["chainercv"], help="this too"
    )


def install_chainer(others: Sequence[str] = ()) -> int:
    """Install Chainer into this Python environment."""
    try:
        for name in "chainer", *others:
            if _installed_version(name) != VERSIONS[name]:
                with tempfile.TemporaryDirectory() as folder:
                    _install(f"{name}=={VERSIONS[name]}", Path(folder))
                _remove_tests(name)
        _run([sys.executable, "-c", ", ".join(["import chainer_deconv.functions", *others])])
    except subprocess.CalledProcessError as error:
        print(f"error: this step failed: {shlex.join(error.cmd)}", file=sys.stderr)
        return 1
    except FileNotFoundError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Chainer {VERSIONS['chainer']} is installed, and imports.")
    for name in others:
        print(f"So is {name} {VERSIONS[name]}.")
    return 0


def _installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _install(package: str, folder: Path) -> None:
    constraint, config = folder / "constraint.txt", folder / "build.cfg"
    constraint.write_text(BUILD_CONSTRAINT + "\n")
    config.write_text(WITHOUT_EXTENSIONS)
    variables = {"DIST_EXTRA_CONFIG": str(config)} if package.startswith("chainercv") else {}
    if importlib.util.find_spec("pip"):
        # Build apart from installing: older pips apply one constraint to both, and Chainer
        # depends on setuptools. A URI, since pip splits these variables at spaces.
        pip = [sys.executable, "-m", "pip"]
        for name in "PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT":
            variables[name] = f"{os.environ.get(name, '')} {constraint.as_uri()}"
        _run([*pip, "wheel", "--use-pep517", "--no-deps", "-w", str(folder), package], **variables)
        _run([*pip, "install", *map(str, folder.glob("*.whl"))])
    elif uv := shutil.which("uv"):
        options = ["--python", sys.executable, "-b", constraint.as_uri()]
        _run([uv, "pip", "install", *options, package], **variables)
    else:
        raise FileNotFoundError(
            f"found neither pip nor uv; get pip with: {sys.executable} -m ensurepip"
        )


def _remove_tests(name: str) -> None:
    """ChainerCV installs a top-level package ``tests``, which would hide a project's own."""
    importlib.invalidate_caches()
    files = [file for file in importlib.metadata.files(name) or () if file.parts[0] == "tests"]
    for file in files:
        Path(file.locate()).unlink(missing_ok=True)
    for folder in sorted({Path(file.locate()).parent for file in files}, reverse=True):
        with contextlib.suppress(OSError):  # Another package has files there too.
            folder.rmdir()


def _run(command: list[str], **variables: str) -> None:
    subprocess.run(command, check=True, env={**os.environ, **variables})
