"""Convolution, on the same three passes."""

from typing import Any

import chainer

from chainer_deconv.core.arguments import Pad, PerAxis, parse_options
from chainer_deconv.graph.checks import as_invalid_type, check_inputs, count_axes
from chainer_deconv.graph.gradients import PassNode
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators.convolution.geometry import Pass


def convolution_nd(
    x: Any,
    W: Any,
    b: Any = None,
    stride: PerAxis = 1,
    pad: Pad = 0,
    cover_all: bool = False,
    dilate: PerAxis = 1,
    groups: int = 1,
) -> chainer.Variable:
    """N-dimensional convolution: the transpose of :func:`deconvolution_nd`.

    On each axis, an input of size ``d`` gives an output of size::

        (d + pad_before + pad_after - dilate * (k - 1) - 1) // stride + 1

    Args:
        x: The input, ``(n, c_in, d...)``.
        W: The filters, ``(c_out, c_in / groups, k...)``.
        b: The bias, ``(c_out,)``, or ``None``.
        stride, dilate, groups: As in :func:`deconvolution_nd`.
        pad: Zeros around the input, in the forms of :func:`deconvolution_nd`. ``"same"`` gives
            ``ceil(d / stride)`` outputs.
        cover_all: Round the division up, so that the last window reaches the input's end.

    >>> x, W = np.ones((1, 3, 9, 9), "f"), np.ones((8, 3, 4, 4), "f")
    >>> F.convolution_nd(x, W, stride=2).shape
    (1, 8, 3, 3)
    >>> F.convolution_nd(x, W, stride=2, cover_all=True).shape
    (1, 8, 4, 4)
    """
    inputs = (x, W) if b is None else (x, W, b)
    with as_invalid_type():
        check_inputs(inputs)
        options = parse_options(count_axes(x), stride, pad, None, dilate, groups)
        layer = Layer(Pass.CONVOLUTION, options, bool(cover_all))
        node = PassNode(layer.which, layer.geometry(inputs), x.dtype)
    node._layer = layer
    return node.apply(inputs)[0]
