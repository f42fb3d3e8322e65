"""Fast N-dimensional transposed convolution for Chainer."""

import importlib
from typing import TYPE_CHECKING, Any

from chainer_deconv import compat, ops
from chainer_deconv.dispatch import using_backend
from chainer_deconv.explanation import explain

if TYPE_CHECKING:
    from chainer_deconv.functions import DeconvolutionND, deconvolution_nd

__version__ = "0.1.0"
__all__ = ["DeconvolutionND", "deconvolution_nd", "explain", "ops", "using_backend"]

compat.install()


def __getattr__(name: str) -> Any:
    # These need Chainer, which is optional and slow to import.
    if name in ("DeconvolutionND", "deconvolution_nd"):
        return getattr(importlib.import_module("chainer_deconv.functions"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
