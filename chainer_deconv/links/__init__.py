"""Chainer links: layers that own their parameters."""

from chainer_deconv import compat

compat.require_chainer()

from chainer_deconv.links.deconvolution import (
    Deconvolution1D,
    Deconvolution2D,
    Deconvolution3D,
    DeconvolutionND,
)
from chainer_deconv.links.initializers import Bilinear
from chainer_deconv.links.local import LocalConvolutionND, LocalDeconvolutionND

__all__ = [
    "Bilinear",
    "Deconvolution1D",
    "Deconvolution2D",
    "Deconvolution3D",
    "DeconvolutionND",
    "LocalConvolutionND",
    "LocalDeconvolutionND",
]
