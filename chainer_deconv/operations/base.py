"""What every operation does."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, Protocol

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of, drafts
from chainer_deconv.devices.cpu import native
from chainer_deconv.operators import copying

Box = tuple[range, ...]  # a part of an array


class Spec(NamedTuple):
    shape: Shape
    dtype: Dtype


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> Dtype: ...


class Window(NamedTuple):
    """Output ``i`` of `axis` reads the inputs from ``(i * up + first) // down`` to
    ``(i * up + last) // down``, as far as they exist."""

    axis: int
    first: int = 0
    last: int = 0
    up: int = 1
    down: int = 1
    mirror: int | None = None  # Beyond an end, it reads a reflection that leaves out this many.

    @property
    def scale(self) -> Fraction:
        """Outputs for each input."""
        return Fraction(self.down, abs(self.up))

    def reach(self, wanted: range) -> range:
        low, high = sorted((wanted.start * self.up, (wanted.stop - 1) * self.up))
        return range((low + self.first) // self.down, (high + self.last) // self.down + 1)

    def needs(self, wanted: range, size: int) -> range:
        """It is never empty."""
        low, high = (reach := self.reach(wanted)).start, reach.stop - 1
        if self.mirror is not None:
            low, high = (
                min(low, 2 * size - 1 - self.mirror - high),
                max(high, self.mirror - 1 - low),
            )
        return range(min(max(low, 0), size - 1), min(max(high, 0), size - 1) + 1)


Windows = dict[int, Window]  # by axis of an input. Each output needs all of any other axis.


@dataclasses.dataclass(frozen=True)
class Operation:
    """It is told in terms that hold for any size, where it can be. Its outputs have one shape,
    unless it has no windows."""

    is_view: ClassVar = False  # Its output may share its input's memory.
    takes_out: ClassVar = False  # `run` can write into a given array.

    @property
    def title(self) -> str:
        return type(self).__name__.lower()

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        raise NotImplementedError

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        """For each input. `shape` is that of the outputs."""
        return [{} for _ in inputs]

    def needs(self, inputs: Sequence[Shaped], shape: Shape, wanted: Box) -> Sequence[Box | None]:
        """The part of each input that gives a part of the outputs."""
        return [
            tuple(
                [
                    own[i].needs(wanted[own[i].axis], n) if i in own else range(n)
                    for i, n in enumerate(x.shape)
                ]
            )
            for x, own in zip(inputs, self.windows(inputs, shape), strict=True)
        ]

    def narrowed(
        self, inputs: Sequence[Shaped], have: Box, wanted: Box
    ) -> tuple["Operation", Shape]:
        """The operation for what it `needs`, of which it has this part of its first input. And
        where that one's outputs start. They cover the wanted part, and may be larger."""
        own = self.windows(inputs, self.specs(*inputs)[0].shape)
        followed = {window.axis for each in own for window in each.values()}
        return self, tuple([each.start * (axis in followed) for axis, each in enumerate(wanted)])

    def run(self, *arrays: Array, **named: Any) -> Sequence[Array]:
        """On arrays, or on the slots of a draft."""
        raise NotImplementedError


def same(ndim: int, but: Sequence[int] = ()) -> Windows:
    return {axis: Window(axis) for axis in range(ndim) if axis not in but}


def has_kernels(*arrays: Array) -> bool:
    return all(native.takes(each.dtype) and each.size for each in arrays)


def by_library(function: Callable[..., Any], specs: Sequence[Spec], *arrays: Array) -> list[Array]:
    """The function takes the array library and the arrays, and gives an array for each spec."""
    device = device_of(arrays[0])

    def fill(outputs: Sequence[Array], *given: Array) -> None:
        for output, found in zip(outputs, function(device.xp, *given), strict=True):
            output[...] = found

    drafts.call(fill, outputs := [device.empty(*spec) for spec in specs], *arrays)
    return outputs


def put(target: Array, source: Array) -> Array:
    """``target[...] = source``, for any dtypes, with or without our kernels."""
    try:
        if has_kernels(target, source):
            copying.assign(target, source)
            return target
    except DECLINES:
        pass
    drafts.call(operator.setitem, target, ..., source)
    return target


def copied(array: Array) -> Array:
    return put(device_of(array).empty(array.shape, array.dtype), array)
