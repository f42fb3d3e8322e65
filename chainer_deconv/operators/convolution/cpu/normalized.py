"""An equal layer with fewer axes and taps, on which kernels have longer runs and less to skip."""

import functools
from typing import NamedTuple

from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Geometry


class Normalized(NamedTuple):
    geometry: Geometry  # Its arrays are reshaped, and it has at least one axis.
    taps: tuple[slice, ...] | None  # the part of each filter that it uses, if not the whole
    has_merged: bool


@functools.lru_cache(maxsize=1024)
def normalized(geometry: Geometry, may_merge: bool = True, may_crop: bool = True) -> Normalized:
    """Without `may_merge`, the coarse and the fine array keep all axes whose size is not 1."""
    axes, taps, is_cropped = [], [], False
    for axis in geometry.axes:
        taps.append(used := _useful_taps(axis) if may_crop else slice(0, axis.kernel))
        if used.stop - used.start < axis.kernel or axis.coarse == 1:
            is_cropped |= used.stop - used.start < axis.kernel
            axis = _cropped(axis, used)
        if axis != UNIT_AXIS:
            axes.append(axis)
    channels, count = geometry.fine_channels, len(axes)
    if may_merge:
        for index in reversed(range(1, len(axes))):
            if merged := _merged(*axes[index - 1 : index + 1]):
                axes[index - 1 : index + 1] = [merged]
        if axes and _is_covered(axes[0]):  # Its taps act as channels.
            channels *= axes.pop(0).fine
    # A stride that is never taken may as well keep the windows apart.
    axes = [a._replace(stride=a.span) if a.coarse == 1 else a for a in axes]
    simple = Geometry(*geometry[:3], channels, tuple(axes or [UNIT_AXIS]))
    return Normalized(simple, tuple(taps) if is_cropped else None, len(axes) < count)


def _useful_taps(axis: Axis) -> slice:
    """Those at either end may only ever meet padding. The leading pad must not become negative."""
    first = max(-((axis.stride * (axis.coarse - 1) - axis.pad) // axis.dilate), 0)
    first = min(first, axis.pad // axis.dilate, axis.kernel - 1)
    stop = min((axis.fine - 1 + axis.pad) // axis.dilate + 1, axis.kernel)
    return slice(first, max(stop, first + 1))


def _cropped(axis: Axis, taps: slice) -> Axis:
    kernel, pad = taps.stop - taps.start, axis.pad - taps.start * axis.dilate
    axis = axis._replace(kernel=kernel, pad=pad, dilate=axis.dilate if kernel > 1 else 1)
    return axis._replace(stride=1) if axis.coarse == 1 else axis


def _merged(outer: Axis, inner: Axis) -> Axis | None:
    if _is_pointwise(outer) and _is_pointwise(inner):
        return UNIT_AXIS._replace(coarse=outer.coarse * inner.coarse, fine=outer.fine * inner.fine)
    if _is_covered(inner) and outer.dilate == 1:
        coarse, fine, kernel, stride, _, pad = outer
        size = inner.fine
        return Axis(
            coarse, fine * size, kernel * size, stride * size if coarse > 1 else 1, 1, pad * size
        )
    return None


def _is_pointwise(axis: Axis) -> bool:
    return axis == (axis.coarse, axis.coarse, 1, 1, 1, 0)


def _is_covered(axis: Axis) -> bool:
    """Whether one window covers it exactly."""
    return axis == (1, axis.fine, axis.fine, 1, 1, 0)
