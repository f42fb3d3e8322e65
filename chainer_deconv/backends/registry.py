"""The list of back ends. Each is imported on first use, since an installed one may be broken."""

import functools
import importlib
from typing import NamedTuple, cast

from chainer_deconv.arguments import ArgumentError
from chainer_deconv.backends.base import Backend, Refusal


class Entry(NamedTuple):
    module: str
    serves: str  # the library whose arrays it takes
    fix: str
    if_forced: str = ""  # another, whose arrays it takes only then


_GPU_FIX = (
    "it needs an NVIDIA GPU, its driver, and this package's extra for that driver: "
    "pip install '.[cuda13]' or '.[cuda12]' in a checkout"
)

# In order of preference.
BACKENDS = {
    "native": Entry(
        "native.backend", "numpy", "install a C++17 compiler, then reinstall this package"
    ),
    "numpy": Entry("host", "numpy", "reinstall NumPy"),
    "cupy": Entry("cuda.backend", "cupy", _GPU_FIX),
    "cudnn": Entry("cudnn.backend", "cupy", _GPU_FIX),
    "opencl": Entry(
        "opencl.backend",
        "pyopencl.array",
        "it needs an OpenCL driver, such as your GPU's or PoCL, and this package's extra: "
        "pip install '.[opencl]' in a checkout",
        if_forced="numpy",
    ),
}


def check_name(argument: str, name: object) -> None:
    if not isinstance(name, str) or name not in BACKENDS:
        raise ArgumentError(f"{argument}={name!r}: must be one of {', '.join(BACKENDS)}")


def load(name: str) -> Backend:
    """The back end, or a Refusal that says why it is unavailable and how to fix that."""
    loaded = _import(name)
    if isinstance(loaded, str):
        raise Refusal(f"unavailable ({loaded}); {BACKENDS[name].fix}")
    return loaded


@functools.cache
def _import(name: str) -> Backend | str:
    try:
        return cast(Backend, importlib.import_module(f"{__package__}.{BACKENDS[name].module}"))
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())
