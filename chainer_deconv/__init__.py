"""Fast N-dimensional transposed convolution for Chainer."""

import importlib
import os
import warnings
from typing import TYPE_CHECKING, Any

from chainer_deconv import compat, config, ops
from chainer_deconv.dispatch import using_backend
from chainer_deconv.explanation import explain

if TYPE_CHECKING:
    from chainer_deconv.functions import DeconvolutionND, deconvolution_nd
    from chainer_deconv.patching import patch, unpatch
    from chainer_deconv.tiling import tiled

__version__ = "0.1.0"
__all__ = [
    "DeconvolutionND",
    "deconvolution_nd",
    "explain",
    "ops",
    "patch",
    "tiled",
    "unpatch",
    "using_backend",
]

# These need Chainer, which is optional and slow to import.
_HOMES = {
    "DeconvolutionND": "functions",
    "deconvolution_nd": "functions",
    "patch": "patching",
    "tiled": "tiling",
    "unpatch": "patching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_load(_HOMES[name]), name)


def _load(module: str) -> Any:
    compat.require_chainer()  # First, since importing Chainer may call for this very module.
    return importlib.import_module(f"{__name__}.{module}")


@compat.repairs.after("onnx_chainer.mapping")
def _convert_to_onnx(mapping: Any) -> None:
    _load("exporting").install(mapping)


def _patch_as_asked() -> None:
    try:
        patching = _load("patching")
    except ImportError as error:
        warnings.warn(f"Chainer is not patched: {error}", RuntimeWarning, stacklevel=1)
    else:
        patching.patch()


compat.install()
if os.environ.get(config.PATCH_VARIABLE) == "1":
    compat.after_chainer(_patch_as_asked)
