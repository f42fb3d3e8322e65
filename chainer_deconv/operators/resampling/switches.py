"""Max pooling by *switches*: for each window, the flat index of the pixel that wins it."""

import contextlib
import math
from collections.abc import Sequence

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.devices.cpu import native
from chainer_deconv.operators import resampling
from chainer_deconv.operators.convolution.geometry import Axis
from chainer_deconv.operators.resampling import portable
from chainer_deconv.operators.resampling.taps import Windows


def find_switches(scores: Array, axes: Sequence[Axis]) -> Array:
    """The first of equals wins, and so does NaN. Padding never does."""
    device = device_of(scores)
    if not axes:
        return device.xp.zeros(scores.shape, "i8")
    lines = tuple([Windows(a.fine, a.coarse, a.kernel, a.stride, a.pad, "number") for a in axes])
    taps = _winning_taps(scores, lines)[1]
    if not device.is_host:  # There the kernel passes over NaN.
        has_nan, first = _winning_taps((scores != scores).astype("f"), lines)
        taps = device.xp.where(has_nan > 0, first, taps)
    switches, step = device.xp.zeros(taps.shape, "i8"), 1
    for inner, line in enumerate(reversed(lines)):
        starts = device.xp.arange(line.outsize).reshape(-1, *[1] * inner) * line.stride - line.pad
        # Only a window of minus infinity names a tap in the padding: its first.
        switches += device.xp.maximum(starts + taps % line.kernel, 0) * step
        taps, step = taps // line.kernel, step * line.size
    return switches


def _winning_taps(scores: Array, lines: tuple[Windows, ...]) -> Sequence[Array]:
    with contextlib.suppress(*DECLINES):
        if native.takes(scores.dtype) and scores.size and device_of(scores).is_plain(scores):
            return resampling.maxima(scores, lines)
    return portable.maxima(device_of(scores).xp, scores, lines)


def pool(x: Array, switches: Array) -> Array:
    return x.ravel().take(_flat(switches, x)).reshape(switches.shape)


def unpool(y: Array, switches: Array, size: Shape) -> Array:
    xp, wide = device_of(y).xp, sum_dtype(y.dtype)
    x = xp.zeros((*y.shape[:2], *size), wide)
    xp.add.at(x.reshape(-1), _flat(switches, x), y.ravel().astype(wide, copy=False))
    return x.astype(y.dtype, copy=False)


def _flat(switches: Array, x: Array) -> Array:
    """As indices into the whole of x."""
    planes = device_of(x).xp.arange(math.prod(x.shape[:2]), dtype="i8") * math.prod(x.shape[2:])
    return (switches.astype("i8") + planes.reshape(*x.shape[:2], *[1] * (x.ndim - 2))).ravel()
