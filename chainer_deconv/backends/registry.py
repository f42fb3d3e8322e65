"""The list of back ends. Each is imported on first use, since an installed one may be broken."""

import functools
import importlib
from typing import NamedTuple, cast

from chainer_deconv.arguments import ArgumentError
from chainer_deconv.backends.base import Backend, Refusal


class Entry(NamedTuple):
    module: str
    on_gpu: bool
    fix: str


_GPU_FIX = (
    "it needs an NVIDIA GPU, its driver, and this package's extra for that driver: "
    "pip install '.[cuda13]' or '.[cuda12]' in a checkout"
)

# In order of preference.
BACKENDS = {
    "native": Entry(
        "native.backend", False, "install a C++17 compiler, then reinstall this package"
    ),
    "numpy": Entry("host", False, "reinstall NumPy"),
    "cupy": Entry("cuda.backend", True, _GPU_FIX),
    "cudnn": Entry("cudnn.backend", True, _GPU_FIX),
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
