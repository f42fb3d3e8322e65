"""Which inputs feed each output of one axis, and with what weights."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array


class Taps(NamedTuple):
    """A sparse matrix, as three arrays of equal length."""

    outputs: Array
    inputs: Array
    weights: Array


class Windows(NamedTuple):
    """Those of pooling. A tap in the padding is left out."""

    size: int
    outsize: int
    kernel: int
    stride: int
    pad: int
    # "one"; "mean", over the kernel; "inner mean", over its taps within the array; or "number",
    # a tap's place in its window.
    weight: str

    def taps(self) -> Taps:
        outputs, numbers = np.indices((self.outsize, self.kernel))
        inputs = outputs * self.stride + numbers - self.pad
        inside = (inputs >= 0) & (inputs < self.size)
        outputs, weights = outputs[inside], np.ones(inside.sum())
        if self.weight == "number":
            weights *= numbers[inside]
        elif self.weight != "one":
            weights /= self.kernel if self.weight == "mean" else inside.sum(1)[outputs]
        return Taps(outputs, inputs[inside], weights)


class Interpolation(NamedTuple):
    """That of ``F.resize_images``. As there, a tap of weight 0 still passes a NaN on."""

    size: int
    outsize: int
    is_nearest: bool
    align_corners: bool
    whole: tuple[int, ...] = ()  # of a part: the sizes of the whole, and where both sides start

    def part(self, inputs: range, outputs: range) -> "Interpolation":
        whole = self.size, self.outsize, inputs.start, outputs.start
        return self._replace(size=len(inputs), outsize=len(outputs), whole=whole)

    def taps(self) -> Taps:
        size, outsize, first_input, first_output = self.whole or (self.size, self.outsize, 0, 0)
        outputs, scale = np.arange(self.outsize), size / outsize
        places = outputs + float(first_output)
        if self.is_nearest:
            places = np.minimum(np.floor(places * scale), size - 1)
        elif self.align_corners:
            places = np.where(
                places == max(outsize - 1, 1), size - 1, places * ((size - 1) / max(outsize - 1, 1))
            )
        else:
            places = np.maximum((places + 0.5) * scale - 0.5, 0)
        below = places.astype("i8")
        inputs = np.clip(np.r_[below, below + 1] - first_input, 0, self.size - 1)
        return Taps(np.r_[outputs, outputs], inputs, np.r_[1 - (places - below), places - below])


class Borders(NamedTuple):
    """Those of ``np.pad``, in a mode that repeats elements, or else of zeros."""

    size: int
    before: int
    after: int
    mode: str

    @property
    def outsize(self) -> int:
        return self.before + self.size + self.after

    def taps(self) -> Taps:
        mode: Any = self.mode
        inputs = np.pad(np.arange(1, self.size + 1), (self.before, self.after), mode) - 1
        (outputs,) = np.nonzero(inputs >= 0)
        return Taps(outputs, inputs[outputs], np.ones(len(outputs)))


Line = Windows | Interpolation | Borders
Table = tuple[Array, Array, Array]


def tables(lines: Sequence[Any], transposed: bool, are_numbered: bool) -> tuple[Table, ...]:
    """Each axis's taps in compressed rows: where each output's taps start, inputs and weights.

    For numbered windows, the axes' weights add up to a tap's number.
    """
    found = []
    for axis, line in enumerate(lines):
        outputs, inputs, weights = (line._replace(weight="number") if are_numbered else line).taps()
        if are_numbered:
            weights *= math.prod(inner.kernel for inner in lines[axis + 1 :])
        if transposed:
            outputs, inputs = inputs, outputs
        order, count = np.argsort(outputs, kind="stable"), line.size if transposed else line.outsize
        starts = np.searchsorted(outputs[order], np.arange(count + 1)).astype("i8")
        # One spare tap at the end keeps the arrays from being empty.
        found.append((starts, np.r_[inputs[order], 0].astype("i8"), np.r_[weights[order], 0.0]))
    return tuple(found)
