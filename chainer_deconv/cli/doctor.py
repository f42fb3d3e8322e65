"""``chainer-deconv doctor``."""

import functools
import importlib
import importlib.metadata
import importlib.util
import platform
from collections.abc import Callable

import numpy as np

from chainer_deconv import compat, ops
from chainer_deconv.core import settings
from chainer_deconv.core.errors import NotInstalled
from chainer_deconv.devices.cpu.cores import allowed_cores
from chainer_deconv.engine import backends


def doctor() -> int:
    """Print versions and devices, and try each back end. Fail if something is broken."""
    _row("chainer-deconv", _own_version())
    _row("Python", f"{platform.python_version()} on {platform.system()}")
    _row("NumPy", np.__version__)
    faults = _check("Chainer", _try_chainer)
    for name, reason in compat.repairs.skipped.items():
        _row("  skipped", f"the repair {name}: {reason}")
    _row("CPU", f"{platform.machine()}, {allowed_cores()} cores")
    if settings.backend():
        faults += _check("forced", _try_variable)
    print("\nback ends")
    for name in backends.BACKENDS:
        faults += _check(f"  {name}", functools.partial(_try_backend, name))
    return int(faults > 0)


def _row(label: str, text: str) -> None:
    print(f"{label:<16}" + text.replace("\n", "\n" + " " * 16))


def _check(label: str, trial: Callable[[], str]) -> int:
    """Print the outcome, and count it if it is a fault."""
    try:
        _row(label, trial())
    except NotInstalled as error:
        _row(label, str(error))
    except Exception as error:
        _row(label, f"broken: {str(error).removeprefix('broken: ')}")
        return 1
    return 0


def _own_version() -> str:
    try:
        return importlib.metadata.version("chainer-deconv")
    except importlib.metadata.PackageNotFoundError:
        return "not installed, so import it before Chainer"


def _try_chainer() -> str:
    try:
        compat.find_chainer()
    except ImportError as error:
        raise NotInstalled(f"not installed: {error}") from None
    compat.require_chainer()
    return str(importlib.import_module("chainer").__version__)


def _try_variable() -> str:
    name = str(settings.backend())
    backends.check_name(settings.BACKEND_VARIABLE, name)
    try:
        backends.require(name)
    except NotInstalled:
        raise RuntimeError(f"{settings.BACKEND_VARIABLE}={name}, which is not installed") from None
    return f"{settings.BACKEND_VARIABLE}={name}"


def _try_backend(name: str) -> str:
    backends.require(name)
    backend = backends.BACKENDS[name]
    x, W = (backend.home.xp.array([[row]], "float32") for row in ([1, 10], [1, 2, 3]))
    with backends.using_backend(name):
        y = ops.deconvolution(x, W, stride=2)
        for result, expected in (
            (y, [1, 2, 13, 20, 30]),
            (ops.convolution(y, W, stride=2), [44, 143]),
            (ops.filter_gradient(x, y, 3, stride=2), [131, 202, 313]),
        ):
            if not np.allclose(result.ravel().tolist(), expected):
                raise RuntimeError(f"a trial gave {result.ravel()} instead of {expected}")
    return f"working: {backend.describe()}"
