"""Run the trace of the whole input, window by window."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices import Device
from chainer_deconv.freezing import passes
from chainer_deconv.freezing.program import Memo, Program, Recent
from chainer_deconv.operations.base import Box, Spec
from chainer_deconv.tiling import plan, statistics, storage
from chainer_deconv.tiling.plan import Part, Tile
from chainer_deconv.tracing import parts
from chainer_deconv.tracing.trace import Trace, Value

MOST_PROGRAMS = 32  # The tiles inside share one, and so do those along each border.


class Exact:
    def __init__(self, trace: Trace, device: Device, tile: Shape, axes: Sequence[int]) -> None:
        self.device, self.shape, self.structure = device, trace.inputs[0].shape, trace.structure
        self.results = [Spec(each.shape, each.dtype) for each in trace.outputs]
        self.trace, self.sums, self.scales = statistics.cut(passes.optimized(trace, Memo()), axes)
        self.levels, self.widths = len(self.sums), dict[int, int]()
        for axis in self.scales[self.trace.inputs[0]]:
            # With whole pixels in every layer, tiles have the same steps.
            unit = math.lcm(
                *[
                    s.denominator
                    for own in self.scales.values()
                    for a, s in own.values()
                    if a == axis
                ]
            )
            self.widths[axis] = tile[axis - 2] // unit * unit or tile[axis - 2]

    def reads_beyond(self, halo: Shape) -> bool:
        """Whether a smaller overlap would save something. With sums, none is enough."""
        middle, found = self._middle()
        return (
            not self.levels
            and found is not None
            and any(
                found.read[axis].start < number * self.widths[axis] - halo[axis - 2]
                or found.read[axis].stop > (number + 1) * self.widths[axis] + halo[axis - 2]
                for axis, number in middle.items()
            )
        )

    def cut_where_it_saves(self, tile: Shape) -> "Exact":
        middle, found = self._middle()
        axes = plan.worth_cutting(
            self.shape, tile, {axis: len(found.read[axis]) for axis in middle} if found else {}
        )
        self.widths = {
            axis: width if axis in axes else self.shape[axis] for axis, width in self.widths.items()
        }
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_programs"}

    @functools.cached_property
    def _programs(self) -> Recent:
        return Recent(MOST_PROGRAMS)

    def tiles(self, level: int) -> Iterator[Tile]:
        counts = self._counts()
        for place in itertools.product(*map(range, counts.values())):
            if tile := self._tile(level, dict(zip(counts, place, strict=True))):
                yield tile

    def compute(self, level: int, tile: Tile, x: Array, sums: Sequence[Array]) -> Sequence[Array]:
        own, reads = parts.part_of(self.trace, self._wanted(level, tile.parts))
        if level < self.levels:
            steps = [step for step, part in zip(self.sums[level], tile.parts, strict=True) if part]
            pairs = zip(steps, own.outputs, strict=True)
            own.outputs = [
                y for s, value in pairs for y in own.add(statistics.of_a_tile(s), [value], s.origin)
            ]
        given = dict(zip(self.trace.inputs, [x, *sums], strict=False))
        first = self.trace.inputs[0]
        arrays = [
            x if value is first else given[value][parts.slices(box)] for value, box in reads.items()
        ]
        rows, constants = own.form()
        key = *rows, *[each.shape for each in own.inputs], *[id(each.array) for each in constants]
        program: Program = self._programs.get(key, lambda: Program(own, self.device))
        return program(*[storage.sent(each, self.device) for each in arrays])

    def total(self, level: int, found: Iterator[tuple[Tile, Sequence[Array]]]) -> list[Array]:
        totals = [*map(statistics.Total, self.sums[level])]
        for tile, arrays in found:
            remaining = map(storage.on_host, arrays)
            for total, step, part in zip(totals, self.sums[level], tile.parts, strict=True):
                if part:
                    total.add(part.own, itertools.islice(remaining, len(step.outputs)))
        return [each for total in totals for each in total.results()]

    def _counts(self) -> dict[int, int]:
        return {axis: ceil_div(self.shape[axis], width) for axis, width in self.widths.items()}

    def _middle(self) -> tuple[dict[int, int], Tile | None]:
        """Where the results are coarser than the tiles, only some tiles have any."""
        counts = self._counts()
        for shift in range(max(counts.values(), default=1)):
            place = {axis: ((count - 1) // 2 + shift) % count for axis, count in counts.items()}
            if found := self._tile(self.levels, place):
                return place, found
        return (place := dict.fromkeys(counts, 0)), self._tile(self.levels, place)

    def _targets(self, level: int) -> list[Value]:
        return (
            [step.inputs[0] for step in self.sums[level]]
            if level < self.levels
            else self.trace.outputs
        )

    def _wanted(self, level: int, found: Sequence[Part | None]) -> list[tuple[Value, Box]]:
        return [
            (value, part.own)
            for value, part in zip(self._targets(level), found, strict=True)
            if part
        ]

    def _tile(self, level: int, place: dict[int, int]) -> Tile | None:
        boxes = [self._box(value, place) for value in self._targets(level)]
        found = tuple([None if box is None else Part(box, box) for box in boxes])
        if not any(found):
            return None
        _, reads = parts.demands(self.trace, self._wanted(level, found))
        return Tile(reads.get(self.trace.inputs[0], (range(1),) * len(self.shape)), found)

    def _box(self, value: Value, place: dict[int, int]) -> Box | None:
        """Of the tiles along an axis that the value does not follow, the first has all of it."""
        box, rest, counts = [*parts.whole(value)], dict(place), self._counts()
        for axis, (source, scale) in self.scales.get(value, {}).items():
            if (number := rest.pop(source, None)) is not None:
                start, stop = (
                    min(int(n * self.widths[source] * scale), len(box[axis]))
                    for n in (number, number + 1)
                )
                box[axis] = range(start, stop if number + 1 < counts[source] else len(box[axis]))
        return tuple(box) if all(box) and not any(rest.values()) else None
