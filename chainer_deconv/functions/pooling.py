"""Max pooling that tells where its values came from, and its transpose."""

import math
from typing import Any

import chainer

from chainer_deconv.core.arguments import Pad, PerAxis, parse_options, per_axis
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices import device_of, find_device
from chainer_deconv.graph.checks import array_of, as_invalid_type, check_arrays, count_axes
from chainer_deconv.graph.pooling import MaxPoolingWithSwitchesND, MaxUnpoolingND
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators.convolution.geometry import Axis, Pass, spatial_axes
from chainer_deconv.operators.resampling.switches import find_switches


def max_pooling_with_switches_nd(
    x: Any,
    ksize: PerAxis,
    stride: PerAxis | None = None,
    pad: Pad = 0,
    cover_all: bool = True,
    noise: Any = None,
) -> tuple[chainer.Variable, Array]:
    """The largest value in each window, and its place. The first of equals wins, and so does NaN.

    Args:
        x: The input, ``(n, c, d...)``.
        ksize: The window's size.
        stride: By default ``ksize``.
        pad: As in :func:`convolution_nd`, but less than ``ksize``. Padding never wins.
        cover_all: As in :func:`convolution_nd`, except that no window starts past the end of ``x``.
        noise: An array like ``x``, for probabilistic max pooling: each window then gives the ``x``
            whose ``x * noise`` is largest. It gets no gradient.

    Returns:
        The values, ``(n, c, l...)``, and the *switches*: an int64 array of that shape, with flat
        indices into each channel's spatial axes, as in PyTorch.

    >>> F.max_pooling_with_switches_nd(np.array([[[1.0, 5.0, 4.0, 4.0, 2.0]]]), 2)
    (variable([[[5., 4., 2.]]]), array([[[1, 2, 4]]]))
    """
    values, noise = array_of(x), array_of(noise)
    with as_invalid_type():
        check_arrays(x=values, **({} if noise is None else {"noise": noise}))
        if noise is not None and noise.shape != values.shape:
            raise ArgumentError(f"noise has shape {noise.shape}: must be that of x, {values.shape}")
        layer, axes = _pooling_axes(values.shape, ksize, stride, pad, bool(cover_all))
    with chainer.using_device(chainer.backend.get_device_from_array(values)):
        switches = find_switches(values if noise is None else values * noise, axes)
    node = MaxPoolingWithSwitchesND(switches, axes)
    node.layer = layer if noise is None else None
    return node.apply((x,))[0], switches


def max_unpooling_nd(y: Any, switches: Any, outsize: PerAxis) -> chainer.Variable:
    """Put values back at their switches, and zeros elsewhere. Values that meet are added.

    Args:
        y: The values, ``(n, c, l...)``.
        switches: Integers of that shape, as from :func:`max_pooling_with_switches_nd`.
        outsize: The spatial size of the result: that of the pooling's input.

    >>> F.max_unpooling_nd(np.array([[[5.0, 4.0, 2.0]]]), np.array([[[1, 2, 2]]]), outsize=4)
    variable([[[0., 5., 6., 0.]]])
    """
    values, switches = array_of(y), array_of(switches)
    with as_invalid_type():
        check_arrays(y=values)
        size = per_axis("outsize", outsize, count_axes(y), least=1)
        _check_switches(switches, values, size)
    return MaxUnpoolingND(switches, size).apply((y,))[0]


def _pooling_axes(
    shape: Shape, ksize: PerAxis, stride: PerAxis | None, pad: Pad, cover_all: bool
) -> tuple[Layer, list[Axis]]:
    kernel = per_axis("ksize", ksize, spatial_axes(shape), least=1)
    options = parse_options(len(kernel), kernel if stride is None else stride, pad)
    if any(max(pair) >= size for pair, size in zip(options.pad or (), kernel, strict=False)):
        raise ArgumentError(f"pad={pad!r}: must be less than ksize, {kernel}")
    if 0 in shape[2:]:
        raise ArgumentError(f"x has shape {shape}: its spatial sizes must be at least 1")
    layer = Layer(Pass.CONVOLUTION, options, cover_all)
    axes = layer.geometry_of((1, 1, *shape[2:]), (1, 1, *kernel)).axes
    return layer, [
        axis._replace(coarse=min(axis.coarse, ceil_div(axis.fine + axis.pad, step)), stride=step)
        for axis, step in zip(axes, options.stride, strict=True)
    ]


def _check_switches(switches: Any, y: Array, size: Shape) -> None:
    device = device_of(y)
    if find_device(switches) is not device or switches.dtype.kind not in "iu":
        raise ArgumentError(
            f"switches is a {type(switches).__name__} of {getattr(switches, 'dtype', 'objects')}: "
            f"must be an array of integers on {device.name}, like y"
        )
    if switches.shape != y.shape:
        raise ArgumentError(f"switches has shape {switches.shape}: must be that of y, {y.shape}")
    _check_range(switches, size)


def _check_range(switches: Array, size: Shape) -> None:
    with device_of(switches).current():
        extremes = (int(switches.min()), int(switches.max())) if switches.size else ()
    for index in extremes:
        if not 0 <= index < math.prod(size):
            raise ArgumentError(
                f"switches has the index {index}: with outsize={size}, each must be from 0 to "
                f"{math.prod(size) - 1}"
            )
