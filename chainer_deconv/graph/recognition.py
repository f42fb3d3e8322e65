"""Read the convolution or deconvolution that a graph node stands for, be it Chainer's or ours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import chainer
from chainer.functions.connection.convolution_2d import Convolution2DFunction
from chainer.functions.connection.convolution_nd import ConvolutionND
from chainer.functions.connection.deconvolution_2d import Deconvolution2DFunction
from chainer.functions.connection.deconvolution_nd import DeconvolutionND

from chainer_deconv.core.arguments import Options, parse_options
from chainer_deconv.core.integers import Shape
from chainer_deconv.operators.convolution.geometry import (
    Geometry,
    Pass,
    convolution_geometry,
    deconvolution_geometry,
)

STOCK_2D = Convolution2DFunction, Deconvolution2DFunction
STOCK_ND = ConvolutionND, DeconvolutionND


class Layer(NamedTuple):
    """Our own functions and nodes keep one, as ``_layer``."""

    which: Pass
    options: Options
    cover_all: bool = False

    def geometry(self, inputs: Sequence[Any]) -> Geometry:
        """For anything with the shapes of x, W and perhaps b."""
        return self.geometry_of(
            inputs[0].shape, inputs[1].shape, inputs[2].shape if inputs[2:] else None
        )

    def geometry_of(self, x: Shape, W: Shape, b: Shape | None = None) -> Geometry:
        if self.which is Pass.DECONVOLUTION:
            return deconvolution_geometry(x, W, b, self.options)
        return convolution_geometry(x, W, b, self.options, self.cover_all)


def function_of(node: Any) -> Any:
    return node.function if isinstance(node, chainer.FunctionAdapter) else node


def layer_of(node: Any) -> Layer | None:
    """Raises ArgumentError for arguments that only Chainer takes."""
    if isinstance(node, (*STOCK_2D, *STOCK_ND)):
        return stock_layer(type(node), node)
    layer = getattr(function_of(node), "_layer", None)
    return layer if isinstance(layer, Layer) else None


def stock_layer(kind: type, node: Any) -> Layer:
    if issubclass(kind, STOCK_2D):
        ndim, stride, pad, dilate = 2, (node.sy, node.sx), (node.ph, node.pw), (node.dy, node.dx)
    else:
        ndim, stride, pad, dilate = node.ndim, node.stride, node.pad, node.dilate
    if issubclass(kind, (Convolution2DFunction, ConvolutionND)):
        options = parse_options(ndim, stride, pad, None, dilate, node.groups)
        return Layer(Pass.CONVOLUTION, options, bool(node.cover_all))
    outsize = node.outs if issubclass(kind, DeconvolutionND) else (node.outh, node.outw)
    return Layer(Pass.DECONVOLUTION, parse_options(ndim, stride, pad, outsize, dilate, node.groups))
