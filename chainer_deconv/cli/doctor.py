"""``chainer-deconv doctor``."""

import importlib
import importlib.metadata
import platform

import numpy as np

from chainer_deconv import arrays, compat, config, ops
from chainer_deconv.backends import registry
from chainer_deconv.dispatch import using_backend


def doctor() -> int:
    """Print versions and devices, and try each back end."""
    _row("chainer-deconv", _own_version())
    _row("Python", f"{platform.python_version()} on {platform.system()}")
    _row("NumPy", np.__version__)
    _row("Chainer", _chainer_status())
    _row("CPU", f"{platform.machine()}, {config.allowed_cores()} cores")
    if forced := config.backend():
        known = "" if forced in registry.BACKENDS else ", which is no back end: unset it"
        _row("forced", f"{config.BACKEND_VARIABLE}={forced}{known}")
    print("\nback ends")
    for name in registry.BACKENDS:
        _row(f"  {name}", _backend_status(name))
    return 0


def _row(label: str, text: str) -> None:
    print(f"{label:<16}" + text.replace("\n", "\n" + " " * 16))


def _own_version() -> str:
    try:
        return importlib.metadata.version("chainer-deconv")
    except importlib.metadata.PackageNotFoundError:
        return "not installed, so import it before Chainer"


def _chainer_status() -> str:
    try:
        compat.require_chainer()
        return str(importlib.import_module("chainer").__version__)
    except Exception as error:
        return f"not working: {error}"


def _backend_status(name: str) -> str:
    try:
        description = registry.load(name).describe()
        with using_backend(name):
            _try_passes(0 if registry.BACKENDS[name].serves == "cupy" else arrays.CPU)
    except Exception as error:
        return f"not working: {error}"
    return f"working: {description}"


def _try_passes(device: int) -> None:
    xp = arrays.module(device)
    x, W = xp.array([[[1, 10]]], "float32"), xp.array([[[1, 2, 3]]], "float32")
    y = ops.deconvolution(x, W, stride=2)
    for result, expected in (
        (y, [1, 2, 13, 20, 30]),
        (ops.convolution(y, W, stride=2), [44, 143]),
        (ops.filter_gradient(x, y, 3, stride=2), [131, 202, 313]),
    ):
        if not np.allclose(result.ravel().tolist(), expected):
            raise RuntimeError(f"a trial gave {result.ravel()} instead of {expected}")
