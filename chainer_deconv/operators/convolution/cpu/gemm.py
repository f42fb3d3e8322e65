"""Schedule the implicit GEMM of gemm.hpp. It serves every layer."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from chainer_deconv.core.integers import ceil_div, even
from chainer_deconv.operators.convolution.cpu.schedule import (
    ITEMS,
    PARTIAL_SUM_BYTES,
    Schedule,
    Sizes,
    Vectors,
    fit_box,
)
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Geometry, Pass

# In a block, for float32. Three blocks fit a second-level cache.
SIDE = 256  # of the result
DEPTH = 128  # of the sum
LONG_DEPTH = 1024  # of dot products, which end in a sum over the lanes
BOX_ELEMENTS = 1 << 17  # that an item of a deconvolution completes
FEW_PIXELS = 32  # for which W is not packed
CROWDING = 1.2  # Many threads get smaller blocks, and so pack more.
PACKING = 12  # multiplications that take as long as packing one element


class _Gemm:
    """A pass as matrices, with vectors along the taps or along the pixels."""

    def __init__(self, which: Pass, geometry: Geometry, vectors: Vectors, along_taps: bool) -> None:
        self.which, self.geometry, self.lanes, self.along_taps = (
            which,
            geometry,
            vectors.lanes,
            along_taps,
        )
        self.item_bytes, self.side = vectors.item_bytes, SIDE * 4 // vectors.item_bytes
        self.channels, self.taps = geometry.coarse_channels, geometry.fine_channels * geometry.taps
        self.pixels = geometry.batch * math.prod(geometry.coarse_size)
        self.is_linear = along_taps and geometry.axes == (UNIT_AXIS,)
        # A deconvolution along the pixels would read it down its columns.
        self.in_place = self.pixels <= FEW_PIXELS and (along_taps or which is Pass.CONVOLUTION)
        self.weight = "weight_in_place" if self.in_place else "weight"

    def convolution(self) -> Schedule:
        taps = even(self.taps, DEPTH)
        if self.along_taps:
            taps = even(self.taps, LONG_DEPTH * 4 // self.item_bytes, self.lanes)
        most = (48, 48) if self.along_taps else (self.side, self.side * 3 // 4)
        unit = 1 if self.along_taps else self.lanes

        def blocks(threads: int) -> tuple[int, int, int]:
            wholes = self.channels, self.pixels
            channels, pixels = _shared_out(wholes, most, (1, unit), self.geometry.groups, threads)
            return channels, taps, pixels

        channels, _, pixels = blocks(1)
        down, across = ceil_div(self.channels, channels), ceil_div(self.pixels, pixels)
        terms = self._products(self.channels, self.taps, self.pixels, taps)
        terms |= self._unfolded("gather", self.taps * self.pixels * down, taps, pixels)
        terms[self.weight] = self.channels * self.taps * across
        terms["result"] = self.channels * self.pixels
        terms["block"] = down * across * (ceil_div(self.taps, taps) + 2)
        return self._schedule(terms, lambda threads: self._sizes(*blocks(threads)))

    def linear_convolution(self) -> Schedule:
        """For many samples, W is transposed block by block."""
        depth, wholes = even(self.taps, DEPTH, self.lanes), (self.channels, self.pixels)
        most = self.side * 3 // 4, self.side * 3 // 4

        def sizes(threads: int) -> Sizes:
            channels, pixels = _shared_out(
                wholes, most, (self.lanes, 1), self.geometry.groups, threads
            )
            return (True, True, True), *self._sizes(channels, depth, pixels)[1:]

        down, across = map(ceil_div, wholes, most)
        vectors = self.pixels * ceil_div(self.channels, self.lanes)
        terms: dict[str, float] = {
            "product": vectors * self.taps,
            "update": vectors * ceil_div(self.taps, depth),
        }
        terms["narrow"] = terms["product"] * self._narrowness(self.pixels, self.channels)
        terms["transposed"] = terms["weight_in_place"] = self.channels * self.taps * across
        terms["coarse"] = self.taps * self.pixels * down
        terms["result"] = self.channels * self.pixels
        terms["block"] = down * across * (ceil_div(self.taps, depth) + 2)
        return self._schedule(terms, sizes)._replace(name="gemm along the channels")

    def linear_deconvolution(self) -> Schedule:
        is_wide = self.in_place and self.taps > self.side  # Many long rows would evict each other.
        depth = even(self.channels, DEPTH // 8 if is_wide else DEPTH)
        wholes, most = (
            (self.taps, self.pixels),
            (self.side * (8 if self.in_place else 1), self.side // 2),
        )

        def sizes(threads: int) -> Sizes:
            return self._sizes(
                depth, *_shared_out(wholes, most, (self.lanes, 1), self.geometry.groups, threads)
            )

        down, across = map(ceil_div, wholes, most)
        terms = self._products(self.channels, self.taps, self.pixels, depth)
        terms[self.weight] = self.channels * self.taps * across
        terms["coarse"] = self.channels * self.pixels * down
        terms["result"] = self.taps * self.pixels
        terms["block"] = down * across * (ceil_div(self.channels, DEPTH) + 2)
        return self._schedule(terms, sizes)

    def deconvolution(self, box: Sequence[int], fine_channels: int) -> Schedule:
        geometry, depth = self.geometry, even(self.channels, DEPTH // 4 if self.in_place else DEPTH)
        reached = [min(box[0], geometry.batch), *map(_reaching, geometry.axes, box[1:])]
        boxes = math.prod(map(ceil_div, (geometry.batch, *geometry.fine_size), box))
        own_taps, own_pixels = fine_channels * geometry.taps, math.prod(reached)
        long, short = (2 * self.side, self.side // 2) if self.along_taps else (self.side,) * 2
        taps = even(own_taps, long, self.lanes if self.along_taps else 1)
        pixels = even(own_pixels, short, 1 if self.along_taps else self.lanes)
        items = boxes * ceil_div(geometry.fine_channels, fine_channels)
        down, across = ceil_div(own_taps, taps), ceil_div(own_pixels, pixels)
        terms = self._products(self.channels, own_taps, own_pixels, depth)
        terms |= self._unfolded("scatter", own_taps * own_pixels, taps, pixels, reached[1:])
        terms[self.weight] = self.channels * own_taps * across
        terms["coarse"] = self.channels * own_pixels * (down if depth < self.channels else 1)
        terms["result"] = fine_channels * math.prod(box)
        terms["block"] = down * across * ceil_div(self.channels, depth) + 3
        sizes = self._sizes(depth, taps, pixels, fine_channels=fine_channels, box=box)
        terms = {name: count * items for name, count in terms.items()}
        return self._schedule(terms, lambda threads: sizes, fine_channels * math.prod(box), items)

    def filter_gradient(self) -> Schedule:
        pixels, groups = even(self.pixels, DEPTH), self.geometry.groups
        # Transpose the smaller operand, unless the result's own transposition costs more.
        swaps = not self.along_taps and self.lanes <= self.channels < self.taps * (
            self.pixels > 4 * DEPTH
        )
        units = (self.lanes, 1) if swaps else (1, self.lanes)
        wholes, most = (self.channels, self.taps), (self.side, self.side)
        channels, taps = map(even, wholes, most, units)
        down, across = ceil_div(self.channels, channels), ceil_div(self.taps, taps)
        weights = groups * self.channels * self.taps
        parts = min(ceil_div(ITEMS // 2, groups * down * across), ceil_div(self.pixels, 4 * DEPTH))
        parts = min(parts, 1 + PARTIAL_SUM_BYTES // (weights * self.item_bytes))

        def sizes(threads: int) -> Sizes:
            channels, taps = _shared_out(wholes, most, units, groups * parts, threads)
            return self._sizes(channels, taps, pixels, swaps, parts)

        padded = [ceil_div(whole, unit) * unit for whole, unit in zip(wholes, units, strict=True)]
        vectors = math.prod(padded) / self.lanes
        terms = {
            "product": vectors * self.pixels,
            "update": vectors * ceil_div(self.pixels, pixels),
        }
        terms["narrow"] = terms["product"] * self._narrowness(*(wholes[::-1] if swaps else wholes))
        terms |= self._unfolded("gather", self.taps * self.pixels * down, taps, pixels)
        terms["coarse"] = self.channels * self.pixels * across
        if not self.along_taps:
            terms["transposed"] = self.pixels * (padded[0] * across if swaps else padded[1] * down)
        terms["result"] = self.channels * self.taps * (parts + swaps)
        terms["block"] = down * across * (ceil_div(self.pixels, pixels) + 2 * parts)
        return self._schedule(terms, sizes)

    def _products(self, channels: int, taps: int, pixels: int, depth: int) -> dict[str, float]:
        """Vector multiplications, and the updates of their results after each block of the sum."""
        is_convolution, lanes = self.which is Pass.CONVOLUTION, self.lanes
        if is_convolution and self.along_taps:
            dots = channels * pixels * ceil_div(taps, lanes)
            narrow = dots * (1 / min(channels, 6) + 1 / min(pixels, 6) - 1 / 3)
            return {
                "dot": dots,
                "lane_sum": channels * pixels * ceil_div(taps, depth),
                "narrow": narrow,
            }
        rows, length = (channels, taps) if is_convolution else (taps, channels)
        rows, columns = (pixels, taps) if self.along_taps else (rows, pixels)
        vectors = rows * ceil_div(columns, lanes)
        return {
            "product": vectors * length,
            "narrow": vectors * length * self._narrowness(rows, columns),
            "update": vectors * ceil_div(length, depth),
        }

    def _narrowness(self, rows: int, columns: int) -> float:
        """The loads for each multiplication, beyond those of a full register tile."""
        return 1 / min(rows, 6) + 1 / min(ceil_div(columns, self.lanes), 2) - 1 / 6 - 1 / 2

    def _unfolded(
        self, move: str, entries: int, taps: int, pixels: int, sizes: Sequence[int] = ()
    ) -> dict[str, float]:
        """What it takes to move entries of the columns, in blocks of these sizes."""
        geometry, last = self.geometry, self.geometry.axes[-1]
        sizes = sizes or geometry.coarse_size
        if self.is_linear:
            length, step, sharing = taps, 1, float(pixels)
        elif self.along_taps:
            length, step = min(last.kernel, taps), last.dilate
            sharing = max(pixels / math.prod(sizes), 1)
        else:
            length, step = min(sizes[-1], pixels), last.stride
            sharing = max(taps / geometry.taps, 1)
        runs, is_scalar = entries / length, step > 2 and length > 1
        vectors = 0 if is_scalar else runs * ceil_div(length, self.lanes) * min(step, 2)
        return {
            f"{move}_{'run' if length > 1 else 'single'}": runs,
            f"{move}_vector": vectors,
            f"{move}_scalar": entries * is_scalar,
            # As in direct.py.
            "far_move": entries
            * (not self.along_taps and pixels > 16 * math.prod(sizes) and length < 4 and taps > 32),
            "row": entries / (taps if self.along_taps else pixels),
            "listed_run": runs / sharing,
            "listed_row": entries / (taps if self.along_taps else pixels) / sharing,
        }

    def _sizes(
        self,
        channels: int,
        taps: int,
        pixels: int,
        swaps: bool = False,
        parts: int = 1,
        fine_channels: int = 1,
        box: Sequence[int] = (),
    ) -> Sizes:
        box = box or [1] * (len(self.geometry.axes) + 1)
        return (
            (self.along_taps, swaps, self.in_place),
            (channels, taps, pixels, parts, fine_channels),
            tuple(box),
        )

    def _schedule(
        self,
        terms: dict[str, float],
        sizes: Callable[[int], Sizes],
        box: int = 0,
        items: int = ITEMS,
    ) -> Schedule:
        if not self.along_taps:
            terms["coarse_run"] = self.channels * self.geometry.batch
        terms = {name: count * self.geometry.groups for name, count in terms.items()}
        name = f"gemm along the {'taps' if self.along_taps else 'pixels'}"
        thread_bytes = (768 << 10) + box * self.item_bytes
        items *= self.geometry.groups
        return Schedule(name, "gemm", sizes, terms, thread_bytes, items, crowding=CROWDING)


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    for along_taps in False, True:
        gemm = _Gemm(which, geometry, vectors, along_taps)
        if which is Pass.CONVOLUTION and gemm.is_linear:
            yield gemm.linear_convolution()
        if which is Pass.DECONVOLUTION and gemm.is_linear:
            yield gemm.linear_deconvolution()
        elif which is Pass.DECONVOLUTION:
            options = itertools.starmap(gemm.deconvolution, _boxes(geometry))
            yield min(options, key=lambda schedule: schedule.rank)
        else:
            yield gemm.convolution() if which is Pass.CONVOLUTION else gemm.filter_gradient()


def _boxes(geometry: Geometry) -> set[tuple[tuple[int, ...], int]]:
    """For a deconvolution's items: boxes with their numbers of channels."""
    sizes, found = (geometry.batch, *geometry.fine_size), set()
    # A cut repeats the work of the pixels that reach over it. Long rows are cheap to move.
    cut_costs = [1.0, *(axis.span for axis in geometry.axes)]
    cut_costs[-1] += 16 * geometry.axes[-1].stride
    for taps in SIDE, SIDE // 4, 1:
        channels = even(geometry.fine_channels, ceil_div(taps, geometry.taps))
        for pixels in SIDE // 16, SIDE // 4, SIDE, 4 * SIDE, 16 * SIDE, BOX_ELEMENTS:
            room = pixels * math.prod(min(axis.stride, axis.fine) for axis in geometry.axes)
            room = max(min(room, BOX_ELEMENTS // channels), 1)
            found.add((tuple(fit_box(sizes, [0] * len(sizes), cut_costs, room)), channels))
    return found


def _reaching(axis: Axis, size: int) -> int:
    """The coarse pixels that reach a box of fine ones."""
    return min(ceil_div(size + axis.span - 1, axis.stride), axis.coarse)


@functools.lru_cache(maxsize=1024)
def _shared_out(
    wholes: tuple[int, int],
    most: tuple[int, int],
    units: tuple[int, int],
    copies: int,
    threads: int,
) -> tuple[int, int]:
    """Blocks of a product's result that keep all threads busy. They do not change its sums."""

    def cycles(block: tuple[int, int]) -> float:
        waves = ceil_div(copies * math.prod(map(ceil_div, wholes, block)), threads)
        # Both operands are packed again for every block, and one thread may start late.
        return (waves + 0.25 * (threads > 1)) * (math.prod(block) + PACKING * sum(block))

    shares = 1, 1.5, 2, 3, 4, 6, 8
    options = [
        sorted(
            {
                even(whole, max(int(min(size, whole + unit - 1) / share), 1), unit)
                for share in shares
            }
        )
        for whole, size, unit in zip(wholes, most, units, strict=True)
    ]
    return min(itertools.product(options[0], options[1]), key=cycles)
