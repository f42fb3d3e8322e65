"""``chainer-deconv run`` and ``chainer-deconv profile``."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from chainer_deconv import compat
from chainer_deconv.core import settings


def run(arguments: Sequence[str]) -> int:
    """Run a Python program with Chainer's own layers on this package's kernels."""
    return _start(arguments, {})


def profile(arguments: Sequence[str]) -> int:
    """Run a program as "run" does, and print at exit where its time went."""
    return _start(arguments, {settings.PROFILE_VARIABLE: "1"})


def _start(arguments: Sequence[str], extra: dict[str, str]) -> int:
    try:
        compat.find_chainer()
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    # Python itself runs the program, and worker processes inherit the variable.
    variables = {**os.environ, settings.PATCH_VARIABLE: ",".join(settings.patch_request()) or "1"}
    variables |= extra
    variables.pop("CHAINER_DECONV_HOOK", None)
    has_aliases = os.environ.get("CHAINER_DECONV_ALIASES") != "0"
    variables["_CHAINER_DECONV_ALIASES"] = "1" if has_aliases else ""
    if "_chainer_deconv_hook" not in sys.modules:
        folders = str(Path(__file__).with_name("startup")), variables.get("PYTHONPATH")
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    command = [sys.executable, *arguments]
    if os.name == "posix":
        os.execve(sys.executable, command, variables)
    return subprocess.call(command, env=variables)
