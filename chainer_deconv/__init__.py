"""Fast N-dimensional transposed convolution for Chainer."""

import importlib
import os
import sys
import warnings
from typing import TYPE_CHECKING, Any

from chainer_deconv import compat, ops
from chainer_deconv.core import arguments, settings
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.engine import backends
from chainer_deconv.engine.backends import using_backend
from chainer_deconv.explanation import explain

if TYPE_CHECKING:
    from chainer_deconv.capturing import captured
    from chainer_deconv.freezing import frozen
    from chainer_deconv.functions import DeconvolutionND, deconvolution_nd
    from chainer_deconv.patching import patch, unpatch
    from chainer_deconv.streaming import streamed
    from chainer_deconv.tiling import tiled

__version__ = "0.3.0"
__all__ = [
    "DeconvolutionND",
    "captured",
    "deconvolution_nd",
    "explain",
    "frozen",
    "ops",
    "patch",
    "streamed",
    "tiled",
    "unpatch",
    "using_backend",
]

# These need Chainer, which is optional and slow to import.
_HOMES = {
    "DeconvolutionND": "functions",
    "captured": "capturing",
    "deconvolution_nd": "functions",
    "frozen": "freezing",
    "patch": "patching",
    "streamed": "streaming",
    "tiled": "tiling",
    "unpatch": "patching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(_load(_HOMES[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _load(module: str) -> Any:
    compat.require_chainer()  # First, since importing Chainer may call for this very module.
    return importlib.import_module(f"{__name__}.{module}")


@compat.repairs.after("onnx_chainer.export")
def _convert_to_onnx(export: Any) -> None:
    _load("exporting.to_onnx").install(export)


@compat.repairs.after("chainer.exporters.caffe")
def _check_for_caffe(caffe: Any) -> None:
    _load("exporting.to_caffe").install(caffe)


def _patch_as_asked() -> None:
    try:
        _load("patching").patch()
    except (ImportError, ArgumentError) as error:
        warnings.warn(f"Chainer is not patched: {error}", RuntimeWarning, stacklevel=1)


# Pickles of version 0.1.0 name these modules.
sys.modules[f"{__name__}.arguments"], sys.modules[f"{__name__}.dispatch"] = arguments, backends

compat.install()
if settings.asks_for_patch():
    compat.after_chainer(_patch_as_asked)
if os.environ.pop(settings.PROFILE_VARIABLE, None):  # Workers do not inherit it.
    compat.after_chainer(lambda: _load("profiling").Profile().install())
