"""Operations that keep each element in its place, or sum along whole axes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.operations.base import (
    Operation,
    Shaped,
    Spec,
    Window,
    Windows,
    by_library,
    has_kernels,
    put,
    same,
)
from chainer_deconv.operators import channel_sum, normalization, pointwise, resampling
from chainer_deconv.operators.pointwise.arrays import compute
from chainer_deconv.operators.resampling import taps

_BLOCKFUL = 1024  # A channel sum gives each row a whole block of a GPU's threads.


def broadcast(inputs: Sequence[Shaped]) -> Shape:
    shapes = {each.shape for each in inputs}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def aligned(inputs: Sequence[Shaped], shape: Shape) -> list[Windows]:
    """The windows of inputs that are broadcast to a shape."""
    return [
        {i: Window(i + extra) for i, size in enumerate(x.shape) if size == shape[i + extra]}
        for x in inputs
        for extra in [len(shape) - len(x.shape)]
    ]


@dataclasses.dataclass(frozen=True)
class Pointwise(Operation):
    formula: str
    dtype: Dtype
    number: float = 0.0

    takes_out: ClassVar = True

    @property
    def title(self) -> str:
        return f"{self.formula} {self.number:g}" if self.number else self.formula

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [Spec(broadcast(inputs), self.dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return aligned(inputs, shape)

    def run(self, *arrays: Array, out: Array = None, **_: Any) -> Sequence[Array]:
        try:
            if has_kernels(*arrays) and self.dtype.char in "efd":
                return [
                    pointwise.run(
                        self.formula, *arrays, scalar=self.number, dtype=self.dtype, out=out
                    )
                ]
        except DECLINES:
            pass
        (y,) = by_library(self._compute, self.specs(*arrays), *arrays)
        return [y if out is None else put(out, y)]

    def _compute(self, xp: Any, *arrays: Array) -> list[Array]:
        return [compute(xp, self.formula, self.number, *arrays)]


@dataclasses.dataclass(frozen=True)
class Reduction(Operation):
    """It keeps its axes. "moments" gives the mean and the variance, in float64."""

    kind: str  # "sum", "mean", "max", "min" or "moments"
    axes: Shape
    dtype: Dtype

    @property
    def title(self) -> str:
        return f"{self.kind} over axes {self.axes}"

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        shape = tuple([1 if axis in self.axes else n for axis, n in enumerate(inputs[0].shape)])
        return [Spec(shape, self.dtype)] * (1 + (self.kind == "moments"))

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [same(len(shape), self.axes)]

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        (x,), specs = arrays, self.specs(*arrays)
        count = x.size // max(math.prod(specs[0].shape), 1)
        is_inner = (
            self.axes == tuple(range(x.ndim - len(self.axes), x.ndim)) and x.flags.c_contiguous
        )
        is_summed = self.kind in ("sum", "mean") and is_inner and has_kernels(x)
        if is_summed and not device_of(x).is_host and count < _BLOCKFUL and x.dtype == self.dtype:
            window = taps.Windows(count, 1, count, 1, 0, "one" if self.kind == "sum" else "mean")
            return [resampling.sums(x.reshape(1, -1, count), (window,)).reshape(specs[0].shape)]
        if is_summed and count >= device_of(x).shortest_row:
            sums = channel_sum.run(x.reshape(1, -1, count), np.dtype("f8")).reshape(specs[0].shape)
            return Pointwise(
                "multiply_scalar", self.dtype, 1 / count if self.kind == "mean" else 1.0
            ).run(sums)
        return by_library(self._compute, specs, x)

    def _compute(self, xp: Any, x: Array) -> list[Array]:
        if self.kind in ("max", "min"):
            return [getattr(x, self.kind)(self.axes, keepdims=True)]
        wide = np.promote_types(sum_dtype(x.dtype), self.dtype)
        names = ["mean", "var"] if self.kind == "moments" else [self.kind]
        return [getattr(x, name)(self.axes, dtype=wide, keepdims=True) for name in names]


@dataclasses.dataclass(frozen=True)
class Normalization(Operation):
    """Of x, with gamma and beta: by groups of each sample's channels, or else by channel."""

    groups: int
    eps: float
    slope: float = 1.0  # of a ReLU after it

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [Spec(inputs[0].shape, inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [same(1) if self.groups else {}, {}, {}]

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        x, gamma, _beta = arrays
        try:
            if has_kernels(*arrays):
                shape, dtype = (
                    (*x.shape[:2], math.prod(x.shape[2:])),
                    np.promote_types(x.dtype, gamma.dtype),
                )
                return normalization.normalize(
                    arrays, shape, dtype, self.eps, groups=self.groups, slope=self.slope
                )[:1]
        except DECLINES:
            pass
        return by_library(self._compute, self.specs(x), *arrays)

    def _compute(self, xp: Any, x: Array, gamma: Array, beta: Array) -> list[Array]:
        units = x.astype(sum_dtype(x.dtype)).reshape(len(x), self.groups or x.shape[1], -1)
        axes, column = (2,) if self.groups else (0, 2), (-1, *[1] * (x.ndim - 2))
        units = (units - units.mean(axes, keepdims=True)) / xp.sqrt(
            units.var(axes, keepdims=True) + self.eps
        )
        y = units.reshape(x.shape) * gamma.reshape(column) + beta.reshape(column)
        return [y if self.slope == 1 else compute(xp, "leaky_relu", self.slope, y)]
