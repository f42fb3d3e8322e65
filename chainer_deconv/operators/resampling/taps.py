"""Which inputs feed each output of one axis, and with what weights."""

from typing import NamedTuple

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

    def taps(self) -> Taps:
        outputs, scale = np.arange(self.outsize), self.size / self.outsize
        if self.is_nearest:
            places = np.minimum(np.floor(outputs * scale), self.size - 1)
        elif self.align_corners:
            places = np.linspace(0, self.size - 1, self.outsize)
        else:
            places = np.maximum((outputs + 0.5) * scale - 0.5, 0)
        below = places.astype("i8")
        inputs = np.r_[below, np.minimum(below + 1, self.size - 1)]
        return Taps(np.r_[outputs, outputs], inputs, np.r_[1 - (places - below), places - below])


Line = Windows | Interpolation
