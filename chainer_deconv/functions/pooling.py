"""Max pooling that tells where its values came from, and its transpose."""

import math
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv import arrays
from chainer_deconv.arguments import ArgumentError, Pad, PerAxis, parse_options, per_axis
from chainer_deconv.arrays import Array
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.backends.unfolding import im2col_nd
from chainer_deconv.functions.checks import array_of, as_invalid_type, check_arrays, count_axes
from chainer_deconv.functions.gradients import Variables
from chainer_deconv.geometry import Axis, Shape, convolution_geometry, spatial_axes
from chainer_deconv.phases import ceil_div

_MOST_GATHERED = 1 << 24  # items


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
        axes = _pooling_axes(values.shape, ksize, stride, pad, bool(cover_all))
    with chainer.using_device(chainer.backend.get_device_from_array(values)):
        switches = _winners(values if noise is None else values * noise, axes)
    return MaxPoolingWithSwitchesND(switches, axes).apply((x,))[0], switches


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


class MaxPoolingWithSwitchesND(chainer.FunctionNode):
    def __init__(self, switches: Array, axes: Sequence[Axis] = ()) -> None:
        self.switches, self.axes = switches, axes  # Only tiled() needs the axes.

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (x,) = inputs
        return (x.ravel().take(_flat(self.switches, x.shape[2:])).reshape(self.switches.shape),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxUnpoolingND(self.switches, self.inputs[0].shape[2:]).apply(grad_outputs)


class MaxUnpoolingND(chainer.FunctionNode):
    axes: Sequence[Axis] = ()  # those of the pooling, if tiled() has found it

    def __init__(self, switches: Array, size: Shape) -> None:
        self.switches, self.size = switches, size

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (y,) = inputs
        device = arrays.device_of(y)
        x = arrays.empty((*y.shape[:2], *self.size), sum_dtype(y.dtype), device)
        x.fill(0)
        places, values = _flat(self.switches, self.size), y.ravel().astype(x.dtype, copy=False)
        arrays.module(device).add.at(x.reshape(-1), places, values)
        return (x.astype(y.dtype, copy=False),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxPoolingWithSwitchesND(self.switches).apply(grad_outputs)


def _flat(switches: Array, size: Shape) -> Array:
    """As indices into the whole array."""
    xp, planes = arrays.module(arrays.device_of(switches)), math.prod(switches.shape[:2])
    starts = xp.arange(planes, dtype="i8")[:, None] * math.prod(size)
    return (switches.astype("i8").reshape(planes, math.prod(switches.shape[2:])) + starts).ravel()


def _pooling_axes(
    shape: Shape, ksize: PerAxis, stride: PerAxis | None, pad: Pad, cover_all: bool
) -> list[Axis]:
    kernel = per_axis("ksize", ksize, spatial_axes(shape), least=1)
    options = parse_options(len(kernel), kernel if stride is None else stride, pad)
    if any(max(pair) >= size for pair, size in zip(options.pad or (), kernel, strict=False)):
        raise ArgumentError(f"pad={pad!r}: must be less than ksize, {kernel}")
    if 0 in shape[2:]:
        raise ArgumentError(f"x has shape {shape}: its spatial sizes must be at least 1")
    axes = convolution_geometry((1, 1, *shape[2:]), (1, 1, *kernel), None, options, cover_all).axes
    return [
        axis._replace(coarse=min(axis.coarse, ceil_div(axis.fine + axis.pad, step)), stride=step)
        for axis, step in zip(axes, options.stride, strict=True)
    ]


def _winners(scores: Array, axes: Sequence[Axis]) -> Array:
    xp, cells = arrays.module(arrays.device_of(scores)), math.prod(scores.shape[2:])
    size = [axis.coarse for axis in axes]
    # Unfolding the cells' numbers, from 1, lists the cells of each window, with 0 for padding.
    numbers = xp.arange(1, cells + 1).reshape(1, 1, 1, *scores.shape[2:])
    windows = im2col_nd(xp, numbers, axes, np.dtype("i8")).reshape(-1, math.prod(size)).T - 1
    # Padding repeats the window's first cell, which wins a tie anyway.
    first = xp.where(windows < 0, cells, windows).min(1, keepdims=True)
    windows = xp.where(windows < 0, first, windows)
    planes = scores.reshape(math.prod(scores.shape[:2]), cells)
    switches = xp.empty((len(planes), len(windows)), "i8")
    step = max(_MOST_GATHERED // windows.size, 1)
    for start in range(0, len(planes), step):
        taps = planes[start : start + step].take(windows, 1).argmax(2)
        switches[start : start + step] = windows[xp.arange(len(windows)), taps]
    return switches.reshape(*scores.shape[:2], *size)


def _check_switches(switches: Any, y: Array, size: Shape) -> None:
    device = arrays.device_of(y)
    if arrays.device_of(switches) != device or switches.dtype.kind not in "iu":
        raise ArgumentError(
            f"switches is a {type(switches).__name__} of {getattr(switches, 'dtype', 'objects')}: "
            f"must be an array of integers on {arrays.device_name(device)}, like y"
        )
    if switches.shape != y.shape:
        raise ArgumentError(f"switches has shape {switches.shape}: must be that of y, {y.shape}")
    with arrays.on_device(device):
        extremes = (int(switches.min()), int(switches.max())) if y.size else ()
    for index in extremes:
        if not 0 <= index < math.prod(size):
            raise ArgumentError(
                f"switches has the index {index}: with outsize={size}, each must be from 0 to "
                f"{math.prod(size) - 1}"
            )
