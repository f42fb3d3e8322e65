"""``chainer-deconv install-chainer``."""

import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHAINER_VERSION = "7.8.1"
# Chainer is published only as source, and its setup.py imports pkg_resources.
BUILD_CONSTRAINT = "setuptools<81"


def install_chainer() -> int:
    """Install Chainer into this Python environment."""
    try:
        if _installed_version() != CHAINER_VERSION:
            with tempfile.TemporaryDirectory() as folder:
                _install(Path(folder))
        _run([sys.executable, "-c", "import chainer_deconv.functions"])
    except subprocess.CalledProcessError as error:
        print(f"error: this step failed: {shlex.join(error.cmd)}", file=sys.stderr)
        return 1
    except FileNotFoundError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Chainer {CHAINER_VERSION} is installed, and imports.")
    return 0


def _installed_version() -> str | None:
    try:
        return importlib.metadata.version("chainer")
    except importlib.metadata.PackageNotFoundError:
        return None


def _install(folder: Path) -> None:
    chainer = f"chainer=={CHAINER_VERSION}"
    constraint = folder / "constraint.txt"
    constraint.write_text(BUILD_CONSTRAINT + "\n")
    if importlib.util.find_spec("pip"):
        # Build apart from installing: older pips apply one constraint to both, and Chainer
        # depends on setuptools. A URI, since pip splits these variables at spaces.
        pip = [sys.executable, "-m", "pip"]
        names = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT")
        capped = {name: f"{os.environ.get(name, '')} {constraint.as_uri()}" for name in names}
        _run([*pip, "wheel", "--use-pep517", "--no-deps", "-w", str(folder), chainer], **capped)
        _run([*pip, "install", *map(str, folder.glob("*.whl"))])
    elif uv := shutil.which("uv"):
        _run([uv, "pip", "install", "--python", sys.executable, "-b", constraint.as_uri(), chainer])
    else:
        raise FileNotFoundError(
            f"found neither pip nor uv; get pip with: {sys.executable} -m ensurepip"
        )


def _run(command: list[str], **variables: str) -> None:
    subprocess.run(command, check=True, env={**os.environ, **variables})
