"""What a planner hands over: kernels to compile and launch. Planning needs no GPU."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div, packed_strides, power_of_two, reciprocal
from chainer_deconv.devices.kernels import Launch, Limits, Source, source
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Geometry, Pass, Role
from chainer_deconv.operators.convolution.problem import Problem
from chainer_deconv.operators.pointwise import formulas

_MOST_STEP = 1 << 16  # for a stride or dilation, which most kernels multiply as an int
_NARROW_LIMIT = 2**31 - 2**27  # leaves room for the pixels that tiles reach past an array's end


class Program(NamedTuple):
    name: str
    source: Source
    launches: tuple[Launch, ...]
    sizes: tuple[int, ...]  # the Sizes of common.h
    workspace_bytes: int
    arranged_bytes: int = 0  # If there are any, the first launch fills them from W alone.
    arrangement: Hashable = None  # all that their order follows

    @property
    def number_bytes(self) -> int:
        return 8 if dict(self.source.constants)["WIDE"] else 4


class Option(NamedTuple):
    """A program that has yet to be written out."""

    name: str
    is_promising: bool  # whether the rule puts it before cuDNN
    program: Callable[["Task"], Program]  # for this task, or one of similar sizes


class Task(NamedTuple):
    which: Pass
    geometry: Geometry
    item_bytes: int
    limits: Limits
    formula: str
    has_other: bool
    is_constant: bool

    @staticmethod
    def of(problem: Problem, limits: Limits) -> "Task":
        geometry, item_bytes = problem.geometry, problem.dtype.itemsize
        # A 1x1 kernel sees one long row, which fills tiles better.
        if all(a == (a.coarse, a.coarse, *UNIT_AXIS[2:]) for a in geometry.axes):
            size = math.prod(geometry.fine_size)
            geometry = geometry._replace(axes=(UNIT_AXIS._replace(coarse=size, fine=size),))
        return Task(
            problem.which,
            geometry,
            item_bytes,
            limits,
            problem.formula,
            len(problem.dtypes) > 4,
            problem.is_constant,
        )

    @property
    def sum_bytes(self) -> int:
        return max(self.item_bytes, 4)

    @property
    def block_threads(self) -> int:
        """For kernels that work with any power of two."""
        return min(256, power_of_two(self.limits.threads + 1) // 2)

    @property
    def has_vast_steps(self) -> bool:
        return any(max(axis.stride, axis.span, axis.pad) > _MOST_STEP for axis in self.axes)

    @property
    def upward(self) -> bool:
        return self.which is Pass.DECONVOLUTION

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The batch, then at least one spatial axis."""
        batch = self.geometry.batch
        return Axis(batch, batch, *UNIT_AXIS[2:]), *(self.geometry.axes or [UNIT_AXIS])

    @property
    def channels(self) -> tuple[int, int]:
        """Of the source and the target, in a group. A filter gradient's source is fine."""
        coarse, fine = self.geometry.coarse_channels, self.geometry.fine_channels
        return (coarse, fine) if self.upward else (fine, coarse)

    @property
    def weights(self) -> int:
        return math.prod(self.geometry.shape(Role.W))

    @property
    def is_wide(self) -> bool:
        sizes = [math.prod(self.geometry.shape(role)) for role in (Role.COARSE, Role.FINE)]
        return 2 * max(axis.reach + axis.pad for axis in self.axes) + max(sizes) >= _NARROW_LIMIT

    def source(self, files: Sequence[str], **constants: int | tuple[int, ...]) -> Source:
        _, _, kernel, stride, dilate, _ = zip(*self.axes, strict=True)
        return source(
            [
                f"operators/convolution/{file}"
                for file in ("gpu/epilogue.h", "gpu/common.h", *files)
            ],
            ITEM_BYTES=self.item_bytes,
            BLOCK_THREADS=self.block_threads,
            AXES=len(kernel),
            KERNEL=kernel,
            STRIDE=stride,
            DILATE=dilate,
            TAPS=self.geometry.taps,
            GROUPS=self.geometry.groups,
            COARSE_CHANNELS=self.geometry.coarse_channels,
            FINE_CHANNELS=self.geometry.fine_channels,
            UPWARD=self.upward,
            CHOSEN=formulas().index(self.formula),
            HAS_OTHER=self.has_other,
            **{"WIDE": self.is_wide, **constants},
        )

    def sizes(self, pieces: Sequence[int], count: int = 0, parts: int = 0) -> tuple[int, ...]:
        coarse, fine, *_, pad = zip(*self.axes, strict=True)
        groups = self.geometry.groups
        return (
            *_layout(coarse, groups * self.geometry.coarse_channels),
            *_layout(fine, groups * self.geometry.fine_channels),
            *pad,
            *(number for divisor in pieces for number in _divisor(divisor)),
            count,
            parts,
        )

    def adding_parts(self, parts: int) -> Launch:
        """For partial_sums.h."""
        threads = self.block_threads
        return Launch("add_parts", ceil_div(self.weights, threads if parts < 32 else 32), threads)


def _layout(sizes: Sequence[int], channels: int) -> tuple[int, ...]:
    channel_step, *steps = packed_strides(sizes)
    return *sizes, channels * channel_step, *steps, channel_step


def _divisor(value: int) -> tuple[int, int, int]:
    """The magic travels as an int32."""
    magic, shift = reciprocal(value)
    return value, (magic + 2**31) % 2**32 - 2**31, shift
