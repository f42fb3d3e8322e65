"""Chainer functions: variables in, variables out."""

import sys

from chainer_deconv import compat

compat.require_chainer()

from chainer_deconv.functions.convolution import convolution_nd
from chainer_deconv.functions.deconvolution import (
    DeconvolutionND,
    deconvolution_1d,
    deconvolution_2d,
    deconvolution_3d,
    deconvolution_nd,
)
from chainer_deconv.functions.local import local_convolution_nd, local_deconvolution_nd
from chainer_deconv.functions.normalization import response_normalization_nd
from chainer_deconv.functions.pooling import max_pooling_with_switches_nd, max_unpooling_nd
from chainer_deconv.graph import checks

sys.modules[f"{__name__}.checks"] = checks  # Pickles of version 0.1.0 name it.

__all__ = [
    "DeconvolutionND",
    "convolution_nd",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
    "local_convolution_nd",
    "local_deconvolution_nd",
    "max_pooling_with_switches_nd",
    "max_unpooling_nd",
    "response_normalization_nd",
]
