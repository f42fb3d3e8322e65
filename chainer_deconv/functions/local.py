"""Convolution and its transpose with unshared filters."""

from collections.abc import Sequence
from typing import Any

import chainer

from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, parse_options
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.graph.checks import as_invalid_type, check_inputs, count_axes
from chainer_deconv.graph.gradients import LocalNode
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators import unshared
from chainer_deconv.operators.convolution.geometry import Pass


def local_convolution_nd(
    x: Any, W: Any, b: Any = None, stride: PerAxis = 1, pad: Pad = 0
) -> chainer.Variable:
    """:func:`convolution_nd` with one filter for each position of the output.

    Args:
        x: The input, ``(n, c_in, d...)``.
        W: The filters, ``(c_out, l..., c_in, k...)``, as in Chainer's ``local_convolution_2d``.
        b: The bias, ``(c_out, l...)`` or ``(c_out,)``, or ``None``.
        stride, pad: As in :func:`convolution_nd`, which gives the formula for ``l``.

    Returns:
        The output, ``(n, c_out, l...)``.

    >>> W = np.array([[1.0, 1.0], [10.0, 0.0]]).reshape(1, 2, 1, 2)
    >>> F.local_convolution_nd(np.array([[[1.0, 2.0, 3.0]]]), W)
    variable([[[ 3., 20.]]])
    """
    return _apply(Pass.CONVOLUTION, x, W, b, stride, pad, None)


def local_deconvolution_nd(
    x: Any, W: Any, b: Any = None, stride: PerAxis = 1, pad: Pad = 0, outsize: Outsize = None
) -> chainer.Variable:
    """The transpose of :func:`local_convolution_nd`, for the same ``W``.

    Args:
        x: The input, ``(n, c_in, d...)``.
        W: One filter for each position of the input: ``(c_in, d..., c_out, k...)``.
        b: The bias, ``(c_out, l...)`` or ``(c_out,)``, or ``None``.
        stride, pad, outsize: As in :func:`deconvolution_nd`, which gives the formula for ``l``.

    Returns:
        The output, ``(n, c_out, l...)``.

    >>> W = np.array([[1.0, 1.0], [10.0, 0.0]]).reshape(1, 2, 1, 2)
    >>> F.local_deconvolution_nd(np.array([[[1.0, 2.0]]]), W)
    variable([[[ 1., 21.,  0.]]])
    """
    return _apply(Pass.DECONVOLUTION, x, W, b, stride, pad, outsize)


def _apply(
    which: Pass, x: Any, W: Any, b: Any, stride: PerAxis, pad: Pad, outsize: Outsize
) -> chainer.Variable:
    with as_invalid_type():
        check_inputs((x, W) if b is None else (x, W, b))
        ndim = count_axes(x)
        options = parse_options(ndim, stride, pad, outsize)
        is_upward = which is Pass.DECONVOLUTION
        layout = "(c_in, d..., c_out, k...)" if is_upward else "(c_out, l..., c_in, k...)"
        if W.ndim != 2 * ndim + 2 or W.shape[0 if is_upward else ndim + 1] != x.shape[1]:
            raise ArgumentError(
                f"W has shape {W.shape}: must be {layout}, for x of shape {x.shape}"
            )
        geometry = Layer(which, options).geometry_of(x.shape, (W.shape[0], *W.shape[ndim + 1 :]))
        _check_shape("W", W, [unshared.filter_shape(geometry)], "a filter for each position")
        sample = geometry.shape(which.result)[1:]
        if b is not None:
            _check_shape("b", b, [sample, sample[:1]], "a value for each output or channel")
    (y,) = LocalNode(which, geometry, x.dtype).apply((x, W))
    if b is None:
        return y
    b = chainer.functions.cast(b, y.dtype).reshape(b.shape + (1,) * (ndim + 1 - b.ndim))
    return y + b


def _check_shape(name: str, array: Any, allowed: Sequence[tuple[int, ...]], rule: str) -> None:
    if array.shape not in allowed:
        shapes = " or ".join(map(str, allowed))
        raise ArgumentError(f"{name} has shape {array.shape}: must be {shapes}, {rule}")
