"""Schedule the Winograd method of winograd.hpp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.integers import ceil_div, even
from chainer_deconv.operators.convolution.cpu.schedule import (
    PARTIAL_SUM_BYTES,
    Schedule,
    Sizes,
    Vectors,
    fit_box,
)
from chainer_deconv.operators.convolution.cpu.transforms import transforms
from chainer_deconv.operators.convolution.geometry import Geometry, Pass

MOST_POINTS = 8  # on one axis
MOST_ERROR_GROWTH = 6.1  # keeps float32's relative error under 1e-5
MOST_ERROR = 1e-5  # of an output, over its window's peak times the sum of the |W| that feed it
# Over the tile's peak times W's scale (windows.hpp) times the growth. With it, the worst error
# seen, on equal channels whose pixels have random scales, is under MOST_ERROR.
ERROR = 3.5e-7
BOX_BYTES = 6 << 20  # for the spectra of one box
OWN_BOX_BYTES = 2 << 20  # if one thread keeps them all
ROUND_BYTES = 20 << 20  # for all that are kept at a time
KEPT_BYTES = 12 << 20  # for the spectra of W, if several boxes need them
LASTING_BYTES = 40 << 20  # for those of a constant W
PANEL_ROWS, GRADIENT_ROWS = 64, 48  # of W, that are transformed together
TILES = 64  # in a box: enough to pay for transforming W
CROWDING = 1.4  # unless each core can hold all of W's spectra
LEAST_TILES = 8  # in a box that is cut for many threads
# Of a number that one core hands to another, over one of W's that all of them read. Unless W is
# constant, its spectra are handed over too.
EXCHANGE_COST = {True: 8, False: 2}


class _Line(NamedTuple):
    """One axis, in pixels of the stride phases."""

    pixels: int
    taps: int
    overlap: int  # between a deconvolution's boxes


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    """One for each sensible size of tile."""
    lines = [_Line(geometry.batch, 1, 0)]
    for axis in geometry.axes:
        taps = ceil_div(axis.kernel, axis.stride)
        if axis.dilate > 1 or axis.stride > axis.kernel or taps > MOST_POINTS:
            return
        if which is Pass.DECONVOLUTION:
            pixels = max(axis.coarse, ceil_div(axis.fine + axis.pad, axis.stride) - (taps - 1))
            lines.append(_Line(pixels, taps, taps - 1))
        else:
            lines.append(_Line(axis.coarse, taps, 0))
    # Two large tiles would lose too many digits, but one beside smaller ones need not.
    inner = next((line for line in reversed(lines) if line.taps > 1), None)
    sizes = [
        tuple(_best_tile(line, last if line is inner else other) for line in lines)
        for other, last in ((1, 1), (4, 4), (5, 5), (6, 6), (1, MOST_POINTS))
    ]
    for tiles in dict.fromkeys(sizes):
        found = [transforms(tile, line.taps) for tile, line in zip(tiles, lines, strict=True)]
        if math.prod(each.error_growth for each in found) <= MOST_ERROR_GROWTH:
            growth = math.prod(each.worst_growths[which is Pass.DECONVOLUTION] for each in found)
            matrices = np.concatenate([each.values for each in found]).tolist()
            reals = MOST_ERROR / (ERROR * growth), *matrices
            if (winograd := _Winograd(which, geometry, vectors, lines, tiles)).fits:
                yield winograd.schedule(reals)


def _best_tile(line: _Line, most_points: int) -> int:
    tiles = range(1, max(most_points - line.taps + 1, 1) + 1) if line.taps > 1 else [1]
    return min(tiles, key=lambda tile: ceil_div(line.pixels, tile) * (tile + line.taps - 1))


class _Winograd:
    """A pass with one size of tile. Products sum over the lanes *down*, for each lane *across*."""

    def __init__(
        self,
        which: Pass,
        geometry: Geometry,
        vectors: Vectors,
        lines: Sequence[_Line],
        tiles: tuple[int, ...],
    ) -> None:
        self.which, self.geometry, self.vectors = which, geometry, vectors
        self.lines, self.tiles, self.is_gradient = lines, tiles, which is Pass.FILTER_GRADIENT
        self.points = math.prod(n + line.taps - 1 for n, line in zip(tiles, lines, strict=True))
        self.taps = math.prod(line.taps for line in lines)
        self._cut_channels()
        self._cut_pixels()
        self._lay_out_memory()

    def _cut_channels(self) -> None:
        """Into strips, and those into the blocks of a panel of W."""
        geometry, vectors = self.geometry, self.vectors
        self.phases = math.prod(axis.stride for axis in geometry.axes)
        coarse_strip = _strip(geometry.coarse_channels, 1, vectors)
        fine_strip = _strip(geometry.fine_channels, self.phases, vectors)
        self.strips = coarse_strip, fine_strip
        coarse = ceil_div(geometry.coarse_channels, coarse_strip), coarse_strip
        fine = ceil_div(geometry.fine_channels, fine_strip), fine_strip * self.phases
        (self.down_strips, down_width), (self.across_strips, across_width) = (
            (fine, coarse) if self.which is Pass.CONVOLUTION else (coarse, fine)
        )
        self.down, self.across = self.down_strips * down_width, self.across_strips * across_width
        rows = GRADIENT_ROWS if self.is_gradient else PANEL_ROWS
        self.per_block = even(self.down_strips, rows // down_width)
        column = self.taps * self.per_block * down_width
        levels = 256 if self.is_gradient else 64  # lanes, for the stages of a panel's transform
        self.panel = column * across_width
        self.panel_bytes = (self.panel + column * levels) * vectors.item_bytes
        # Of each tile: the lanes that wait for a round, and those that a thread works on.
        self.held_lanes = self.down + self.across * self.is_gradient
        self.own_lanes = 2 * max(down_width, across_width) + across_width * (not self.is_gradient)
        self.tile_bytes = self.points * (self.held_lanes + self.own_lanes) * vectors.item_bytes
        tap_bytes = geometry.groups * self.down * self.across * vectors.item_bytes
        self.W_bytes, self.copy_bytes = tap_bytes * self.points, tap_bytes * self.taps
        self.copies = min(PARTIAL_SUM_BYTES // self.copy_bytes, 32) * self.is_gradient

    def _cut_pixels(self) -> None:
        """Into boxes of tiles."""
        lines, pairs = self.lines, [*zip(self.tiles, self.lines, strict=True)]
        room = min(TILES, BOX_BYTES // self.tile_bytes)
        if self.copies >= 16 and OWN_BOX_BYTES // self.tile_bytes >= TILES // 2:
            room = min(room, OWN_BOX_BYTES // self.tile_bytes)
        self.counts = [ceil_div(line.pixels, tile) for tile, line in pairs]
        self.cut_costs = [line.taps / tile for tile, line in pairs]
        # Long rows are cheap to move. Phases of a dilation are part of a row.
        for axis in (-1, -2) if lines[-1].taps == 1 and len(lines) > 2 else (-1,):
            self.cut_costs[axis] *= 8
        self.box, self.boxes, self.all_tiles = self._fitted(room), 1, 1
        for axis, (tile, line) in enumerate(pairs):
            self.box[axis], boxes, tiles = _with_overlap(line, tile, self.box[axis])
            self.boxes, self.all_tiles = self.boxes * boxes, self.all_tiles * tiles
        self.box_bytes = math.prod(self.box) * self.tile_bytes

    def _lay_out_memory(self) -> None:
        """The boxes in a round, a filter gradient's parts, and whether W's spectra are kept."""
        boxes, copies = self.boxes, self.copies
        lane_bytes = self.box_bytes // (self.held_lanes + self.own_lanes)
        held_bytes = lane_bytes * self.held_lanes
        self.per_round, self.parts = ROUND_BYTES // held_bytes, 1
        self.thread_bytes = self.panel_bytes + lane_bytes * self.own_lanes
        if self.is_gradient:
            self.per_round = even(boxes, min(self.per_round, 4))
        self.shared_bytes = min(self.per_round, boxes * self.geometry.groups) * held_bytes
        if copies >= 8 and boxes >= 16 and self.box_bytes <= OWN_BOX_BYTES:
            self.per_round, self.parts = 1 + (boxes >= 2 * copies), copies
            self.shared_bytes = copies * self.copy_bytes
            self.thread_bytes += self.per_round * held_bytes
        self.lasts = self.vectors.is_constant and self.W_bytes <= LASTING_BYTES
        is_reused = not self.is_gradient and boxes >= 4 and self.W_bytes <= KEPT_BYTES
        self.keeps_W = self.lasts or is_reused
        self.shared_bytes += self.W_bytes * (is_reused and not self.lasts)

    @property
    def fits(self) -> bool:
        return self.box_bytes <= 2 * BOX_BYTES and self.panel <= 1 << 19

    def schedule(self, reals: tuple[float, ...]) -> Schedule:
        groups, lanes = self.geometry.groups, self.vectors.lanes
        if not self.is_gradient:
            items = groups * self.boxes * self.across_strips * 3  # Threads also share the points.
        elif self.parts > 1:
            items = groups * self.parts
        else:
            items = ceil_div(self.down, lanes) * ceil_div(self.geometry.fine_channels, 2 * lanes)
        return Schedule(
            ("winograd " + "x".join(map(str, self.tiles[1:]))).strip(),
            "winograd",
            self._gradient_sizes if self.is_gradient else self._sizes,
            {name: count * groups for name, count in self._terms().items()},
            self.thread_bytes,
            items,
            self.shared_bytes,
            reals,
            crowding=1 if self.W_bytes <= OWN_BOX_BYTES // 2 else CROWDING,
            kept=self.lasts * self.W_bytes // self.vectors.item_bytes,
            shrunk_threads=self._shrunk_threads(),
        )

    def _terms(self) -> dict[str, float]:
        """For one group."""
        lanes, points, boxes = self.vectors.lanes, self.points, self.boxes
        passes = ceil_div(boxes, self.per_round) if self.is_gradient else boxes  # over W
        if self.keeps_W:
            passes = 0 if self.lasts else 1
        axes, filters = sum(tile > 1 for tile in self.tiles), self.down * self.across
        spectra = points * self.all_tiles * (self.down + self.across)
        return {
            "product": points * self.all_tiles * filters / lanes,
            "gradient_spectrum" if self.is_gradient else "spectrum": spectra,
            "transform": spectra * (axes + 1) / lanes,
            "weight": passes * filters * self.taps,
            "weight_transform": passes * filters * points / lanes * bool(axes),
            "weight_point": passes * filters * points / lanes,
            "kept_point": self.keeps_W * boxes * filters * points / lanes,
            "strip": boxes * (self.down_strips + self.across_strips),
            "guard": 0 if self.is_gradient or self.lasts else filters * self.taps,
            "waiting": self.lasts * filters * points * (boxes if self.W_bytes > KEPT_BYTES else 1),
        }

    def _sizes(self, threads: int) -> Sizes:
        box, owns = self._box_for(threads)
        strips, block, side = list(self.strips), self.per_block, int(self.which is Pass.CONVOLUTION)
        # Without phases, narrow strips make the same rows, and more items to transform.
        while (
            not ((side and self.phases > 1) or strips[side] % (2 * self.vectors.lanes))
            and self._count(box) * self.down_strips * block // self.per_block < threads
        ):
            strips[side], block = strips[side] // 2, block * 2
        keeps_W = self.keeps_W or (owns and self._count(box) >= 4)
        blocks = *strips, block, threads if owns else self.per_round, self.parts
        return self.tiles, tuple(box), blocks, (keeps_W,)

    def _gradient_sizes(self, threads: int) -> Sizes:
        """Narrow strips make more items, and do not change the sums."""
        geometry, lanes = self.geometry, self.vectors.lanes
        strips, block = list(self.strips), self.per_block
        for side, least in (0, 2 * lanes), (1, 2 * lanes), (0, lanes):
            panels = ceil_div(geometry.coarse_channels, strips[0] * block)
            if self.parts == 1 and panels * ceil_div(geometry.fine_channels, strips[1]) < threads:
                strips[side], block = min(strips[side], least), 1
        return self.tiles, tuple(self.box), (*strips, block, self.per_round, self.parts), (False,)

    def _box_for(self, threads: int) -> tuple[list[int], bool]:
        """A box, and whether each thread completes its own."""
        box, count, least = self.box, self._count(self.box), self._least_tiles
        if threads == 1:
            return box, False
        is_cramped, owns = self._is_cramped(threads), self._owners(box) >= threads
        fits = owns or (self.per_round >= threads and not is_cramped)
        if fits and (count % threads == 0 or count > 4 * threads):
            return box, owns
        smaller = [*map(self._smaller, range(16, 0, -1))]
        owned = [own for own in smaller if self._owners(own) >= threads]
        if owned and self.all_tiles * self.geometry.groups >= least * threads:
            best = min(
                owned,
                key=lambda own: ceil_div(self._count(own), threads) * (math.prod(own) + least / 2),
            )
            is_large = math.prod(best) >= min(least, math.prod(box)) / 2
            if is_cramped or (is_large and self._count(best) > threads * 3 // 4):
                return best, True
        few = [own for own in smaller if self._count(own) * self.across_strips <= threads // 2]
        # So many boxes give each thread a vector of channels to transform.
        wanted = max(threads * self.vectors.lanes // min(self.down, self.across), count)
        return min(few or [box], key=lambda own: abs(self._count(own) - wanted)), False

    def _shrunk_threads(self) -> int:
        if self.is_gradient or not self._is_cramped(16):
            return 0
        small = self._smaller(min(ceil_div(16 * LEAST_TILES * 3 // 2, math.prod(self.box)), 16))
        busy = int(self.all_tiles * self.geometry.groups / self._least_tiles)
        return min(self._owners(small), busy)

    @property
    def _least_tiles(self) -> float:
        """For a thread's own boxes, which read all of W's spectra. Else it exchanges the boxes'."""
        even_point = self.down * self.across / (self.down + self.across)
        return max(even_point / EXCHANGE_COST[self.lasts], LEAST_TILES)

    def _is_cramped(self, threads: int) -> bool:
        return self.shared_bytes + threads * self.thread_bytes > self.vectors.room

    def _owners(self, box: list[int]) -> int:
        """The most threads that can each keep such a box."""
        if self.W_bytes > KEPT_BYTES:
            return 0
        room = self.vectors.room - self.W_bytes * (not self.lasts)
        return room // (self.panel_bytes + math.prod(box) * self.tile_bytes)

    def _count(self, box: list[int]) -> int:
        """Of such boxes, in all groups."""
        these, usual = (math.prod(map(ceil_div, self.counts, each)) for each in (box, self.box))
        return self.boxes * self.geometry.groups * these // usual

    def _smaller(self, sixteenths: int) -> list[int]:
        """A share of the usual box. Cuts that overlap would change the sums."""
        box = self.box
        if any(line.overlap for line in self.lines):
            return [even(self.counts[0], max(box[0] * sixteenths // 16, 1)), *box[1:]]
        return self._fitted(math.prod(box) * sixteenths // 16) if sixteenths < 16 else box

    def _fitted(self, tiles: int) -> list[int]:
        return fit_box(self.counts, [0] * len(self.lines), self.cut_costs, max(tiles, 1))


def _strip(channels: int, phases: int, vectors: Vectors) -> int:
    """Channels that, in all their phases, are about as wide as a panel of W and pad little."""
    lanes, width = vectors.lanes, max(vectors.panel, 128 // vectors.item_bytes)
    unit = lanes if phases % 2 == 0 or channels <= lanes else 2 * lanes
    usual = ceil_div(width, phases * unit) * unit
    choices = [even(channels, usual, unit), even(channels, usual * 3 // 2, unit)]
    return min(choices, key=lambda strip: ceil_div(channels, strip) * strip)


def _with_overlap(line: _Line, tile: int, most: int) -> tuple[int, int, int]:
    """On one axis: the tiles in a box, the boxes, and the tiles in all of them."""
    if most * tile >= line.pixels:
        return most, 1, most
    most = max(most, 2 * line.overlap // tile + 1)
    boxes = max(ceil_div(line.pixels - line.overlap, most * tile - line.overlap), 1)
    covered = line.pixels + (boxes - 1) * line.overlap
    return ceil_div(covered, boxes * tile), boxes, ceil_div(covered, tile)
