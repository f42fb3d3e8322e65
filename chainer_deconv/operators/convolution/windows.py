"""Which pixels each tap of an axis joins. Integers only."""

from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.operators.convolution.geometry import Axis


class Window(NamedTuple):
    """One tap joins the pixels of `coarse`, in order, to those of `fine`."""

    tap: int
    coarse: slice
    fine: slice


def windows(axis: Axis) -> list[Window]:
    """The window of every tap that joins any pixels."""
    found = []
    for tap in range(axis.kernel):
        origin = tap * axis.dilate - axis.pad
        first = max(ceil_div(-origin, axis.stride), 0)
        stop = min(ceil_div(axis.fine - origin, axis.stride), axis.coarse)
        if first < stop:
            start, last = origin + first * axis.stride, origin + (stop - 1) * axis.stride
            found.append(Window(tap, slice(first, stop), slice(start, last + 1, axis.stride)))
    return found


def around_coarse(axis: Axis, coarse: slice) -> tuple[Axis, slice]:
    """The part of an axis that some coarse pixels touch, and the fine pixels in it."""
    start = min(max(coarse.start * axis.stride - axis.pad, 0), axis.fine)
    stop = min(max((coarse.stop - 1) * axis.stride + axis.span - axis.pad, start), axis.fine)
    return _part(axis, coarse, slice(start, stop)), slice(start, stop)


def around_fine(axis: Axis, fine: slice) -> tuple[Axis, slice]:
    """The part of an axis that some fine pixels touch, and the coarse pixels in it."""
    start = min(max(ceil_div(fine.start + axis.pad - axis.span + 1, axis.stride), 0), axis.coarse)
    stop = min(max(ceil_div(fine.stop + axis.pad, axis.stride), start), axis.coarse)
    return _part(axis, slice(start, stop), fine), slice(start, stop)


def _part(axis: Axis, coarse: slice, fine: slice) -> Axis:
    return axis._replace(
        coarse=coarse.stop - coarse.start,
        fine=fine.stop - fine.start,
        pad=axis.pad + fine.start - coarse.start * axis.stride,
    )
