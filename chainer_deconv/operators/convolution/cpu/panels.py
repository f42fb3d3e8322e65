"""Schedule the method of panels.hpp."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.operators.convolution.cpu.schedule import (
    Schedule,
    Sizes,
    Vectors,
    priced,
    waves,
)
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass, Role

SHARED_BYTES = 8 << 20  # for a copy of x that all threads share
OWN_BYTES = 1 << 20  # for one thread's part of it
MOST_PAIRS = 1 << 19  # in the lists of all ranges, if they are shared
MOST_TAPS, MOST_OWN_TAPS = 1024, 64
TOGETHER = 192  # pixels for each tap, whose rows of x should stay in a second-level cache
BARRIER_CYCLES = 8000
CROWDING = 0.85  # Many cores slow it less than they do the direct method.


class _Cut(NamedTuple):
    ranges: int  # of the result's pixels
    owns_x: bool  # whether each range turns its own part of x
    owns_W: bool  # whether each item packs its own panel


class _Panels:
    """A pass that sums `depth` channels of its source pixels into panels of its targets'."""

    def __init__(self, which: Pass, geometry: Geometry, vectors: Vectors) -> None:
        upward, lanes = which is Pass.DECONVOLUTION, vectors.lanes
        self.vectors, self.groups, self.taps = vectors, geometry.groups, geometry.taps
        roles = (Role.COARSE, Role.FINE)[:: 1 if upward else -1]
        (batch, depth, *source), (_, width, *target) = map(geometry.shape, roles)
        self.sources, self.targets = batch * math.prod(source), batch * math.prod(target)
        self.depth, width = depth // self.groups, width // self.groups
        self.panels, self.columns = ceil_div(width, vectors.panel), ceil_div(width, lanes)
        self.row_bytes = (self.depth + 32) * vectors.item_bytes
        counts = [*map(_pairs, geometry.axes)]
        self.pairs = batch * math.prod(map(sum, counts))
        self.product = self.pairs * self.depth * self.columns
        self.live_taps = math.prod(sum(map(bool, each)) for each in counts)
        self.live = self.live_taps * self.depth * self.columns  # vectors of W
        # A deconvolution's W is turned one filter at a time.
        run = self.depth * self.taps if self.taps == 1 or not upward else self.taps
        self.turned_taps = ceil_div(run, lanes) * lanes * self.taps / run
        self.halo = 0  # source pixels that a range needs beyond its share
        for axis, size in zip(geometry.axes, source, strict=True):
            reach = (axis.span - 1) // axis.stride if upward else max(axis.span, axis.stride) - 1
            self.halo = self.halo * size + min(reach, size)
        self.idle_lanes = sum(  # in the squares that turn x and the result
            batch * math.prod([n + -n % lanes for n in square]) - whole
            for square, whole in (
                ((math.prod(source), self.depth), self.sources * self.depth),
                ((math.prod(target), width), self.targets * self.columns * lanes),
            )
        )

    def schedule(self) -> Schedule:
        few, many = self._terms(self._best(2)), self._terms(self._best(16))
        x_bytes, taps = self.sources * self.row_bytes, self.taps
        weights = self.groups * self.columns * self.vectors.lanes * taps * self.depth
        return Schedule(
            "panels",
            "panels",
            self._sizes,
            few,
            thread_bytes=min(x_bytes, OWN_BYTES) + min(taps + 32, 96) * (12 << 10),
            items=self.groups * self.panels * ceil_div(self.targets, 24),
            shared_bytes=min(self.groups * x_bytes, SHARED_BYTES),
            crowding=CROWDING * priced("panels", many) / priced("panels", few),
            kept=weights * self.vectors.is_constant,
        )

    def cuts(self, threads: int) -> Iterator[_Cut]:
        sources, targets = self.sources, self.targets
        least = ceil_div(targets, TOGETHER * min(max(targets // sources, 1), 4))
        x_bytes = self.groups * sources * self.row_bytes
        if x_bytes <= SHARED_BYTES and targets * self.taps <= MOST_PAIRS:
            shares = ceil_div(threads, self.groups * self.panels)
            for unit in shares, 2 * shares, 4 * shares, threads:
                yield _Cut(min(ceil_div(least, unit) * unit, targets), False, False)
            if not self.vectors.is_constant and self.taps <= MOST_OWN_TAPS:
                for unit in shares, 2 * shares:
                    yield _Cut(min(ceil_div(least, 2 * unit) * unit, targets), False, True)
        if (room := OWN_BYTES // self.row_bytes - self.halo) > self.halo // 2:
            least = max(least, ceil_div(sources, room))
            for unit in threads, 2 * threads, 4 * threads:
                if (ranges := ceil_div(least, unit) * unit) <= targets or unit == threads:
                    yield _Cut(min(ranges, targets), True, False)

    def _sizes(self, threads: int) -> Sizes:
        cut = self._best(threads)
        return cut[:1], cut[1:]

    def _best(self, threads: int) -> _Cut:
        def cycles(cut: _Cut) -> float:
            items = self.groups * cut.ranges * (1 if cut.owns_x else self.panels)
            # Each range reads all of W, which few pixels would not hide.
            reading = self.groups * max(self.live * cut.ranges * 16 - self.product, 0)
            work = priced("panels", self._terms(cut)) + reading
            barrier = BARRIER_CYCLES * (threads > 1 and not cut.owns_x)
            return work * waves(items, threads) / items + barrier

        return min(self.cuts(threads), key=cycles)

    def _terms(self, cut: _Cut) -> dict[str, float]:
        (ranges, owns_x, owns_W), vectors = cut, self.vectors
        sources, depth, width = self.sources, self.depth, self.columns * vectors.lanes
        packings = 0 if vectors.is_constant else ranges if owns_W else 1
        blocks = ceil_div(depth * vectors.panel, 3072)
        unhidden = max(self.live * vectors.lanes - self.product * 0.7, 0)  # weights, by products
        found = {
            "product": self.product,
            "narrow": self.product * (self.columns == 1) + 2 * self.live * ranges,
            "tile": (self.pairs / 6 + self.live_taps * ranges) * self.panels * blocks,
            "waiting": unhidden if vectors.is_constant else unhidden / 4,
            "move": (sources + owns_x * (ranges - 1) * self.halo) * depth,
            "far_move": sources * depth * (not owns_x and sources * self.row_bytes > OWN_BYTES),
            "result": self.targets * width,
            "idle_lane": self.idle_lanes,
            "weight": packings * self.turned_taps * depth * width,
            "far_weight": packings * (not owns_W) * self.taps * depth * width,
            "listed": self.targets * self.taps / (1 if owns_x else self.groups),
            "block": ranges * self.panels,
        }
        return {name: count * self.groups for name, count in found.items()}


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    if which is not Pass.FILTER_GRADIENT and geometry.taps <= MOST_TAPS:
        panels = _Panels(which, geometry, vectors)
        if any(panels.cuts(2)):
            yield panels.schedule()


@functools.lru_cache(maxsize=1024)
def _pairs(axis: Axis) -> list[int]:
    """For each tap, the coarse pixels at which it meets a fine one."""
    shifts = range(-axis.pad, axis.span - axis.pad, axis.dilate)
    return [
        max(
            min(ceil_div(axis.fine - each, axis.stride), axis.coarse)
            - max(ceil_div(-each, axis.stride), 0),
            0,
        )
        for each in shifts
    ]
