"""Operations that only move elements."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices import device_of
from chainer_deconv.devices.slots import Slot, broadcast_to
from chainer_deconv.operations.base import (
    Box,
    Operation,
    Shaped,
    Spec,
    Window,
    Windows,
    copied,
    put,
    same,
)
from chainer_deconv.operations.elements import Pointwise, aligned
from chainer_deconv.operators.copying.moves import borders

MIRRORS = {"reflect": 1, "symmetric": 0}
PAD_MODES = "constant", "edge", *MIRRORS


def _starts(box: Box) -> Shape:
    return tuple([each.start for each in box])


@dataclasses.dataclass(frozen=True)
class Crop(Operation):
    margins: tuple[tuple[int, int, int], ...]  # for each axis: before, after and a step

    is_view: ClassVar = True

    @staticmethod
    def to(part: Sequence[range], shape: Shape) -> "Crop":
        pairs = zip(part, shape, strict=True)
        return Crop(tuple([(each.start, size - each.stop, each.step) for each, size in pairs]))

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        pairs = zip(inputs[0].shape, self.margins, strict=True)
        return [
            Spec(
                tuple([max(ceil_div(n - a - b, step), 0) for n, (a, b, step) in pairs]),
                inputs[0].dtype,
            )
        ]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [{i: Window(i, a, a, step) for i, (a, _, step) in enumerate(self.margins)}]

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        return Crop(tuple([(0, 0, step) for *_, step in self.margins])), _starts(wanted)

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        pairs = zip(arrays[0].shape, self.margins, strict=True)
        return [arrays[0][(*[slice(a, max(n - b, 0), step) for n, (a, b, step) in pairs], ...)]]


@dataclasses.dataclass(frozen=True)
class Flip(Operation):
    axis: int

    is_view: ClassVar = True

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [Spec(inputs[0].shape, inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        last = shape[self.axis] - 1
        return [same(len(shape)) | {self.axis: Window(self.axis, last, last, -1)}]

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        return [arrays[0][(*[slice(None)] * self.axis, slice(None, None, -1))]]


@dataclasses.dataclass(frozen=True)
class Permute(Operation):
    order: Shape

    is_view: ClassVar = True

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [Spec(tuple([inputs[0].shape[axis] for axis in self.order]), inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [{old: Window(new) for new, old in enumerate(self.order)}]

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        return [arrays[0].transpose(self.order)]


@dataclasses.dataclass(frozen=True)
class Reshape(Operation):
    """Runs of axes become other runs. The first axis of each new run takes what is left."""

    runs: tuple[tuple[Shape, Shape], ...]  # the old axes and the new ones, without those of size 1
    sizes: Shape  # with 0 for the first of each run

    is_view: ClassVar = True

    @staticmethod
    def between(old: Shape, new: Shape) -> "Reshape":
        if 0 in old:
            return Reshape((), new)
        runs, sizes = [], list(new)
        sides = [[axis for axis, size in enumerate(shape) if size > 1] for shape in (old, new)]
        while sides[0]:
            run, counts = ([sides[0].pop(0)], [sides[1].pop(0)]), [0, 1]
            while (
                counts := [math.prod(s[i] for i in r) for s, r in zip((old, new), run, strict=True)]
            )[0] != counts[1]:
                run[side := counts[0] > counts[1]].append(sides[side].pop(0))
            runs.append((tuple(run[0]), tuple(run[1])))
            sizes[run[1][0]] = 0
        return Reshape(tuple(runs), tuple(sizes))

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        shape = list(self.sizes)
        for old, (first, *inner) in self.runs:
            shape[first] = math.prod(inputs[0].shape[i] for i in old) // math.prod(
                shape[i] for i in inner
            )
        return [Spec(tuple(shape), inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        found = {}
        for old, new in self.runs:
            down, up = (
                math.prod(s[i] for i in run[1:])
                for s, run in ((inputs[0].shape, old), (shape, new))
            )
            if max(up, down) % min(up, down) == 0:
                common = min(up, down)
                found[old[0]] = Window(new[0], 0, up // common - 1, up // common, down // common)
        return [found]

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        starts = [0] * len(wanted)
        for axis, window in self.windows(inputs, self.specs(*inputs)[0].shape)[0].items():
            starts[window.axis] = have[axis].start * window.down // window.up
        return self, tuple(starts)

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        (x,), shape = arrays, self.specs(*arrays)[0].shape
        is_free = (
            x.flags.c_contiguous
            or not x.size
            or Slot(None, 0, x.shape, x.dtype, x.strides).strides_for(shape)
        )
        return [(x if is_free else copied(x)).reshape(shape)]


@dataclasses.dataclass(frozen=True)
class Broadcast(Operation):
    sizes: Shape  # with 0 for an axis that keeps its size

    is_view: ClassVar = True

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        old = (1,) * (len(self.sizes) - len(inputs[0].shape)) + inputs[0].shape
        return [
            Spec(
                tuple([new or size for new, size in zip(self.sizes, old, strict=True)]),
                inputs[0].dtype,
            )
        ]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [{i: w for i, w in aligned(inputs, shape)[0].items() if not self.sizes[w.axis]}]

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        pairs = zip(self.sizes, wanted, strict=True)
        return Broadcast(tuple([size and len(each) for size, each in pairs])), _starts(wanted)

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        return [broadcast_to(arrays[0], self.specs(*arrays)[0].shape)]


@dataclasses.dataclass(frozen=True)
class Assembly(Operation):
    """Its inputs are parts of its output, so whatever makes them can write them there."""

    takes_out: ClassVar = True

    def parts(self, inputs: Sequence[Shaped], whole: Array) -> list[Array]:
        raise NotImplementedError

    def complete(self, whole: Array) -> None:
        """Fill what no input covers."""

    def run(
        self, *arrays: Array, out: Array = None, placed: Sequence[int] = (), **_: Any
    ) -> Sequence[Array]:
        whole = device_of(arrays[0]).empty(*self.specs(*arrays)[0]) if out is None else out
        for number, (part, array) in enumerate(zip(self.parts(arrays, whole), arrays, strict=True)):
            if number not in placed and part.size:
                put(part, array)
        self.complete(whole)
        return [whole]


@dataclasses.dataclass(frozen=True)
class Concat(Assembly):
    axis: int

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        shape, size = inputs[0].shape, sum(each.shape[self.axis] for each in inputs)
        return [Spec((*shape[: self.axis], size, *shape[self.axis + 1 :]), inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [
            same(len(shape)) | {self.axis: Window(self.axis, -at, -at)}
            for at in self._edges(inputs)[:-1]
        ]

    def needs(self, inputs: Sequence[Shaped], shape: Shape, wanted: Box) -> Sequence[Box | None]:
        own, spans = wanted[self.axis], itertools.pairwise(self._edges(inputs))
        pairs = zip(super().needs(inputs, shape, wanted), spans, strict=True)
        return [
            box if max(start, own.start) < min(stop, own.stop) else None
            for box, (start, stop) in pairs
        ]

    def parts(self, inputs: Sequence[Shaped], whole: Array) -> list[Array]:
        before = (slice(None),) * self.axis
        return [whole[(*before, slice(*span))] for span in itertools.pairwise(self._edges(inputs))]

    def _edges(self, inputs: Sequence[Shaped]) -> list[int]:
        return [0, *itertools.accumulate(each.shape[self.axis] for each in inputs)]


@dataclasses.dataclass(frozen=True)
class Pad(Assembly):
    """A mirror is no wider than what it reflects."""

    widths: tuple[tuple[int, int], ...]
    mode: str
    value: float = 0.0

    @property
    def title(self) -> str:
        return f"pad, {self.mode}"

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        pairs = zip(inputs[0].shape, self.widths, strict=True)
        return [Spec(tuple([size + sum(pair) for size, pair in pairs]), inputs[0].dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        mirror = MIRRORS.get(self.mode)
        return [
            {
                i: Window(i, -a, -a, mirror=mirror if a + b else None)
                for i, (a, b) in enumerate(self.widths)
            }
        ]

    def needs(self, inputs: Sequence[Shaped], shape: Shape, wanted: Box) -> Sequence[Box | None]:
        """A mirror also needs the edge from which it counts."""
        pairs = zip(wanted, self.widths, inputs[0].shape, strict=True)
        return super().needs(
            inputs,
            shape,
            tuple([range(min(w.start, a + n - 1), max(w.stop, a + 1)) for w, (a, _), n in pairs]),
        )

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        pairs = [*zip(have, wanted, self.widths, strict=True)]
        widths = tuple(
            [
                (max(own.start + a - w.start, 0), max(w.stop - own.stop - a, 0))
                for own, w, (a, _) in pairs
            ]
        )
        starts = tuple([min(own.start + a, w.start) for own, w, (a, _) in pairs])
        return dataclasses.replace(self, widths=widths), starts

    def parts(self, inputs: Sequence[Shaped], whole: Array) -> list[Array]:
        return [
            whole[
                (
                    *[slice(a, n - b) for n, (a, b) in zip(whole.shape, self.widths, strict=True)],
                    ...,
                )
            ]
        ]

    def complete(self, whole: Array) -> None:
        for border, source in borders(whole, self.widths, self.mode):
            if source is None:
                Pointwise("constant", whole.dtype, self.value).run(border, out=border)
            else:
                put(border, source)
