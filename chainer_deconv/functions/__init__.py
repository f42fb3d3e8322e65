"""Chainer functions: variables in, variables out."""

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

__all__ = [
    "DeconvolutionND",
    "convolution_nd",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
]
