"""Operations that slide a window: convolutions, poolings, their transposes, and resizing."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.operations.base import (
    Box,
    Operation,
    Shaped,
    Spec,
    Window,
    Windows,
    by_library,
    has_kernels,
    same,
)
from chainer_deconv.operations.elements import Pointwise
from chainer_deconv.operators import convolution, resampling
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, simplified
from chainer_deconv.operators.resampling import portable, taps


class Slide(NamedTuple):
    """One axis. Upward, its margins are cut off the result. Else they are added to the input."""

    kernel: int
    stride: int
    dilate: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilate * (self.kernel - 1) + 1

    def size(self, size: int, is_upward: bool) -> int:
        if is_upward:
            return self.stride * (size - 1) + self.span - self.before - self.after
        return (size + self.before + self.after - self.span) // self.stride + 1

    def fitted(self, size: int, outsize: int, is_upward: bool) -> "Slide":
        """With the last margin that gives this size."""
        if is_upward:
            return self._replace(after=self.stride * (size - 1) + self.span - self.before - outsize)
        return self._replace(after=self.stride * (outsize - 1) + self.span - self.before - size)

    def window(self, axis: int, is_upward: bool) -> Window:
        if is_upward:
            return Window(
                axis, self.before + min(self.stride - self.span, 0), self.before, 1, self.stride
            )
        return Window(axis, -self.before, self.span - 1 - self.before, self.stride)

    def narrowed(self, have: range, wanted: range, is_upward: bool) -> tuple["Slide", int]:
        """Kernels take no negative margin at the start, so the result may start earlier."""
        if is_upward:
            start, before = wanted.start, wanted.start + self.before - have.start * self.stride
        else:
            start = min(wanted.start, (have.start + self.before) // self.stride)
            before = have.start + self.before - start * self.stride
        return self._replace(before=before).fitted(len(have), wanted.stop - start, is_upward), start


@dataclasses.dataclass(frozen=True)
class Sliding(Operation):
    slides: tuple[Slide, ...]
    is_upward: bool

    def sizes(self, x: Shaped) -> Shape:
        return tuple(
            [s.size(n, self.is_upward) for s, n in zip(self.slides, x.shape[2:], strict=True)]
        )

    def spatial(self) -> Windows:
        return {i: each.window(i, self.is_upward) for i, each in enumerate(self.slides, start=2)}

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        found = [
            each.narrowed(own, part, self.is_upward)
            for each, own, part in zip(self.slides, have[2:], wanted[2:], strict=True)
        ]
        own = dataclasses.replace(self, slides=tuple([slide for slide, _ in found]))
        return own, (have[0].start, have[1].start, *[start for _, start in found])

    def _described(self, name: str) -> str:
        kernel, stride, dilate = ("x".join(str(each[i]) for each in self.slides) for i in range(3))
        steps = [
            f", {title} {text}"
            for title, text in (("stride", stride), ("dilate", dilate))
            if set(text) - {"1", "x"}
        ]
        return f"{name} {kernel}".strip() + "".join(steps)


@dataclasses.dataclass(frozen=True)
class Convolution(Sliding):
    """Of x, W and perhaps b. Its epilogue may take a fourth array, but then it has no windows."""

    groups: int = 1
    epilogue: Pointwise | None = None
    store: convolution.Store | None = dataclasses.field(default=None, compare=False, repr=False)

    takes_out: ClassVar = True

    @property
    def title(self) -> str:
        return self._described(
            "deconvolution" if self.is_upward else "convolution" if self.slides else "linear"
        )

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        x, W = inputs[:2]
        channels = W.shape[1] * self.groups if self.is_upward else W.shape[0]
        return [Spec((x.shape[0], channels, *self.sizes(x)), x.dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [same(1) | self.spatial(), *[{} for _ in inputs[1:]]]

    def task(self, x: Shaped, W: Shaped) -> tuple[Pass, Geometry]:
        pairs = (x.shape[2:], self.sizes(x))[:: 1 if self.is_upward else -1]
        axes = tuple(
            [
                simplified(coarse, fine, *each[:4])
                for coarse, fine, each in zip(*pairs, self.slides, strict=True)
            ]
        )
        geometry = Geometry(x.shape[0], self.groups, W.shape[0] // self.groups, W.shape[1], axes)
        return Pass.DECONVOLUTION if self.is_upward else Pass.CONVOLUTION, geometry

    def run(self, *arrays: Array, out: Array = None, **_: Any) -> Sequence[Array]:
        (x, W), (b, other), last = arrays[:2], (*arrays[2:], None, None)[:2], self.epilogue
        run = functools.partial(
            convolution.run, *self.task(x, W), x.dtype, x, W, b, out=out, store=self.store
        )
        if last is None:
            return [run()]
        if other is None or other.flags.c_contiguous:
            return [run(convolution.Epilogue(last.formula, last.number, other))]
        return last.run(y := run(), other, out=y)


@dataclasses.dataclass(frozen=True)
class Pooling(Sliding):
    """`weight` is as in taps.py. With "number" it gives the maxima and their taps. Upward, it
    spreads each element over its window, or puts it at the tap that a second input names."""

    weight: str
    device: Device | None = None  # whose type the taps have

    @property
    def title(self) -> str:
        name = (
            "max pooling"
            if self.weight == "number"
            else "unpooling"
            if self.is_upward
            else "average pooling"
        )
        return self._described(name)

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        shape = *inputs[0].shape[:2], *self.sizes(inputs[0])
        return [
            Spec(shape, inputs[0].dtype),
            *([Spec(shape, self.device.index_dtype)] if self.device else []),
        ]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return [same(2) | self.spatial()] * len(inputs)

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        pairs = (self.sizes(arrays[0]), arrays[0].shape[2:])[:: 1 if self.is_upward else -1]
        lines = tuple(
            [
                taps.Windows(fine, coarse, s.kernel, s.stride, s.before, self.weight)
                for fine, coarse, s in zip(*pairs, self.slides, strict=True)
            ]
        )
        name = "maxima" if self.weight == "number" else "at_taps" if arrays[1:] else "sums"
        return _resampled(name, self.specs(*arrays), arrays, lines, *[True] * self.is_upward)


@dataclasses.dataclass(frozen=True)
class Resize(Operation):
    """Of an image's two axes, by factors. A narrowed one has its lines instead."""

    factors: tuple[Fraction, ...]
    is_nearest: bool
    align_corners: bool
    lines: tuple[taps.Interpolation, ...] = ()

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [
            Spec(
                (*inputs[0].shape[:2], *[each.outsize for each in self._lines(inputs[0])]),
                inputs[0].dtype,
            )
        ]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        found = same(2)
        for axis, line in enumerate(self._lines(inputs[0]), start=2):
            size, outsize = inputs[0].shape[axis], line.outsize
            down, up = Fraction(outsize, size).as_integer_ratio()
            if self.is_nearest:  # Where rounding decides, it may take the pixel before.
                found[axis] = Window(
                    axis, -(up > 1 or bool(down & (down - 1))) * (down > 1), 0, up, down
                )
            elif self.align_corners and size != outsize:
                down, up = Fraction(max(outsize - 1, 1), max(size - 1, 1)).as_integer_ratio()
                found[axis] = Window(axis, -1, down, up, down)
            else:
                found[axis] = Window(
                    axis, up - down - (down > 1), up + down * (up != down), 2 * up, 2 * down
                )
        return [found]

    def narrowed(self, inputs: Sequence[Shaped], have: Box, wanted: Box) -> tuple[Operation, Shape]:
        lines = tuple(
            [
                each.part(*pair)
                for each, *pair in zip(self._lines(inputs[0]), have[2:], wanted[2:], strict=True)
            ]
        )
        return dataclasses.replace(self, lines=lines), tuple([each.start for each in wanted])

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        return _resampled("sums", self.specs(*arrays), arrays, self._lines(arrays[0]))

    def _lines(self, x: Shaped) -> tuple[taps.Interpolation, ...]:
        pairs = zip(x.shape[2:], self.factors, strict=True)
        options = self.is_nearest, self.align_corners
        return self.lines or tuple(
            [taps.Interpolation(n, math.floor(n * factor), *options) for n, factor in pairs]
        )


def _resampled(
    name: str, specs: Sequence[Spec], arrays: Sequence[Array], *options: Any
) -> Sequence[Array]:
    try:
        if has_kernels(arrays[0]):
            found = getattr(resampling, name)(*arrays, *options)
            return found if name == "maxima" else [found]
    except DECLINES:
        pass
    return by_library(
        lambda xp, *given: getattr(portable, name)(device_of(given[0]).xp, *given, *options),
        specs,
        *arrays,
    )
