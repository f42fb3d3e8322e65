"""Plan product.cu: deconvolution and convolution on tensor cores."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div, packed_strides, power_of_two
from chainer_deconv.devices.kernels import Launch, Source
from chainer_deconv.operators.convolution.cuda import costs, tiles
from chainer_deconv.operators.convolution.cuda.tiles import Schedule, Tile
from chainer_deconv.operators.convolution.gpu.program import Program, Task

MOST_STEPS = 64  # in a chunk, all of which are unrolled
ENOUGH_STEPS = 8  # to pay for a chunk's barrier
LEAST_SIDE = 64  # columns, that pay for reading the window a second time
MOST_WHOLE_BOXES = 8  # They split W into parts themselves, as cheaply as they would read two.
# Gathering W saves a launch and a pass. It pays for one box of 128 rows, or a few with a small W.
GATHERING_ROWS, MOST_GATHERING_BOXES, FEW_WEIGHTS = 128, 16, 1 << 16
MOST_WORKSPACE_BYTES, MOST_SPLIT_BYTES = 192 << 20, 40 << 20  # for the arranged W, and the sums

# Threads, row tiles, most columns, and blocks on a multiprocessor.
BLOCKS = [
    (256, 1, 128, 2),
    (512, 1, 128, 1),
    (384, 1, 128, 1),
    (256, 2, 64, 2),
    (256, 1, 64, 3),
    (256, 1, 32, 4),
    (256, 2, 32, 3),
    (256, 1, 128, 1),
    (256, 2, 128, 1),
    (256, 2, 64, 1),
    (384, 1, 256, 1),
    (256, 1, 256, 1),
    (128, 1, 64, 2),
]


class _Phases(NamedTuple):
    """The layer on its stride phases, of which those of the inner axes are merged."""

    merged: list[int]
    taps: list[int]  # of one phase
    spreads: list[int]
    halos: list[int]  # These and the pixels count spreads.
    outer: int  # the phases that are not merged
    live: int  # those of them that have taps
    sides: int = 1

    @property
    def is_spread(self) -> bool:
        return max(self.spreads) > 1

    def pixels(self, task: Task) -> list[int]:
        """Merged phases start together, so a pad can add a pixel."""
        merged = self.merged if self.sides == 1 else [*self.merged[:-1], 1]
        rows = zip(task.axes, merged, self.spreads, strict=True)
        if task.upward:
            return [ceil_div(a.fine + a.pad % m, a.stride * spread) for a, m, spread in rows]
        return [ceil_div(a.coarse, spread) for a, _, spread in rows]

    def pieces(self, task: Task, box: list[int]) -> list[int]:
        rows = zip(self.pixels(task), box, self.spreads, strict=True)
        return [ceil_div(pixels, size) * spread for pixels, size, spread in rows]


def schedules(task: Task, exact: bool) -> Iterator[Schedule]:
    axes = task.axes
    if any(a.stride > 1 and (a.dilate > 1 or a.stride > 2 * a.kernel) for a in axes):
        return
    strided = [index for index, axis in enumerate(axes) if axis.stride > 1]
    may_spread = any(axis.dilate > 1 and axis.kernel > 1 for axis in axes[:-1])
    ways = [
        _phases(task, first, bool(is_spread))
        for first, is_spread in itertools.product((*strided, len(axes)), range(1 + may_spread))
    ]
    last = axes[-1]
    if task.upward and last.stride in (2, 4, 8, 16) and 2 * (last.pad % last.stride) == last.stride:
        ways += [each._replace(sides=2) for each in ways if each.merged[-1] > 1]
    for phases in ways:
        for threads, row_tiles, most_columns, blocks in BLOCKS:
            if not task.upward or math.prod(phases.merged) <= most_columns:
                tile = Tile(threads, row_tiles, most_columns, phases.sides)
                kernels = [_Kernel(task, exact, phases, tile, blocks, gathers=False)]
                if phases.sides > 1 and kernels[0].tile.columns < 2 * LEAST_SIDE:
                    continue
                if kernels[0].may_gather():
                    kernels.append(_Kernel(task, exact, phases, tile, blocks, gathers=True))
                yield from filter(None, [each.schedule() for each in kernels])


def _phases(task: Task, first: int, is_spread: bool) -> _Phases:
    axes = task.axes
    merged = [axis.stride if index >= first else 1 for index, axis in enumerate(axes)]
    taps = [ceil_div(axis.kernel, axis.stride) for axis in axes]
    spreads = [axis.dilate if is_spread and axis.kernel > 1 else 1 for axis in axes[:-1]] + [1]
    halos = [(n - 1) * a.dilate // s for n, a, s in zip(taps, axes, spreads, strict=True)]
    live = math.prod(min(axis.stride, axis.kernel) for axis in axes[:first])
    outer = math.prod(axis.stride for axis in axes[:first]) if task.upward else live
    return _Phases(merged, taps, spreads, halos, outer, live)


@functools.lru_cache(maxsize=64)
def _box(sizes: tuple[int, ...], halos: tuple[int, ...], rows: int, may_be_odd: bool) -> list[int]:
    """At most `rows` pixels, with little waste, few halo pixels and long runs."""
    lasts = {last for last in (8, 16, 32, 64, 128, 256) if last <= rows}
    if may_be_odd:
        lasts |= {
            ceil_div(sizes[-1], ceil_div(sizes[-1], most)) for most in (8, 11, 14, 22, 33, 43, 65)
        }
        lasts = {last for last in lasts if last <= rows}

    def with_last(last: int) -> list[int]:
        box = tiles.fill_box(sizes, halos, last, rows)
        # Rows that the powers of two leave over go to the axis that makes best use of them.
        grown = [
            [*box[:a], box[a] * rows // math.prod(box), *box[a + 1 :]] for a in range(len(box) - 1)
        ]
        return min(grown, key=cost)

    def cost(box: list[int]) -> float:
        window = math.prod(size + halo for size, halo in zip(box, halos, strict=True))
        boxes = math.prod(map(ceil_div, sizes, box))
        loads = costs.WINDOW_PIXEL_COST * window * (1 + costs.RUN_COST / box[-1])
        return boxes * (rows + loads) * (costs.UNALIGNED_FACTOR if box[-1] % 8 else 1)

    best = min(map(with_last, sorted(lasts)), key=cost)
    return [min(size, power_of_two(whole)) for size, whole in zip(best, sizes, strict=True)]


class _Chunk(NamedTuple):
    """The source channels that are staged at a time, and what they take."""

    words: int  # of channels
    in_sum: int  # chunks
    vec4s: int  # for each tap
    steps: int
    column_words: int
    team: int
    stages: int
    shared_bytes: int


class _Kernel:
    """A block's tile, fitted to a typical task."""

    def __init__(
        self, task: Task, exact: bool, phases: _Phases, tile: Tile, blocks: int, gathers: bool
    ) -> None:
        self.task, self.exact, self.phases, self.blocks = task, exact, phases, blocks
        merged, targets = math.prod(phases.merged), task.channels[1]
        self.source_phases, self.target_phases = (1, merged) if task.upward else (merged, 1)
        self.source_outer, target_outer = (1, phases.outer) if task.upward else (phases.outer, 1)
        channel_tiles = ceil_div(targets, tile.columns // self.target_phases)
        self.channels = ceil_div(targets, channel_tiles)
        self.tile = tile._replace(columns=tiles.width_for(self.channels * self.target_phases))
        self.column_tiles = task.geometry.groups * channel_tiles * target_outer
        may_be_odd = tiles.has_own_kernels(task.axes[-1].coarse)
        self.box = _box(tuple(phases.pixels(task)), tuple(phases.halos), tile.rows, may_be_odd)
        self.extents = [size + halo for size, halo in zip(self.box, phases.halos, strict=True)]
        self.extents[-1], self.packet = self._row(self.extents[-1] + tile.sides - 1)
        self.result_packet = self._result_packet()
        self.window_pixels = math.prod(self.extents) * self.source_phases
        # The four planes of a vec4 start 8 banks apart.
        self.pitch = ceil_div(math.prod(self.extents) - 8, 16) * 16 + 8
        self.results = math.prod(task.geometry.shape(task.which.result))
        self.boxes = math.prod(phases.pieces(task, self.box))
        self.count = self.column_tiles * self.boxes
        self.gathers, self.is_whole = gathers, exact and self.boxes <= MOST_WHOLE_BOXES
        # A convolution's warp gathers eight vec4s of one column, which must differ in their banks.
        self.vec4_pitch = 4 * self.tile.columns + 4 * (gathers and not task.upward)

    def may_gather(self) -> bool:
        """Outer phases would each read all of W's lines."""
        task = self.task
        if task.item_bytes != 4 or task.is_constant or self.phases.outer * self.tile.sides > 1:
            return False
        if task.weights < FEW_WEIGHTS:
            return self.boxes <= MOST_GATHERING_BOXES
        return self.boxes == 1 and self.tile.rows == GATHERING_ROWS

    def _result_packet(self) -> int:
        """The adjacent results that are stored at once, for all sizes that share this kernel."""
        last, across = self.task.axes[-1], self.phases.merged[-1]
        if not self.task.upward or last.stride == 1:
            return math.gcd(tiles.packet(self.task), self.box[-1])
        start = last.pad % across if self.tile.sides == 1 else 0
        width = math.gcd(4, last.fine, start, across * math.gcd(last.coarse, self.box[-1]))
        return 1 if across == 1 else width if across == 2 else math.gcd(width, across)

    def _row(self, extent: int) -> tuple[int, int]:
        """A window's extent on the last axis, and the width of its packets."""
        last, upward, width = self.task.axes[-1], self.task.upward, tiles.packet(self.task)
        if last.stride > 1 and not upward:
            return extent, 1
        apart, halo = last.stride // self.phases.merged[-1], self.phases.halos[-1]
        starts = [
            (last.pad + i) // last.stride - halo if upward else -last.pad for i in range(apart)
        ]
        lead = width - 1 if self.box[-1] % width else max(start % width for start in starts)
        return tiles.widened(extent, lead, width)

    def schedule(self) -> Schedule | None:
        chunk, tile = self._largest_chunk(2), self.tile
        # Only what needs no registers on its way can be fetched two chunks ahead.
        deeper = self._largest_chunk(3) if self.task.item_bytes == 4 else None
        if (
            chunk
            and deeper
            and deeper.steps * (1 + 2 * self.exact) >= min(chunk.steps, ENOUGH_STEPS)
        ):
            chunk = deeper
        if chunk is None or 4 * self._arranged(chunk) > MOST_WORKSPACE_BYTES or self.count >= 2**30:
            return None
        name = f"product, {tile.rows} x {tile.columns} by {tile.threads} x {self.blocks}"
        name += f", {math.prod(self.phases.merged)} phases" + ", spread" * self.phases.is_spread
        name += ", on two sides" * (tile.sides > 1) + ", gathering W" * self.gathers
        share = min(self._shares(chunk), key=functools.partial(self._cycles, chunk))
        source = functools.cache(functools.partial(self._source, chunk, share))
        program = functools.partial(
            self._program, name, chunk, ceil_div(chunk.in_sum, share), source
        )
        return Schedule(name, self._cycles(chunk, share), program)

    def _largest_chunk(self, most_stages: int) -> _Chunk | None:
        """That the registers and the shared memory allow."""
        task, tile, pair = self.task, self.tile, 4 // self.task.item_bytes
        all_words, unit = ceil_div(task.channels[0], pair), 4 // math.gcd(4, self.source_phases)
        for words in sorted({min(most, all_words) for most in (32, 16, 8, 4, unit, 1)})[::-1]:
            vec4s = ceil_div(words * self.source_phases, 4)
            steps = ceil_div(math.prod(self.phases.taps) * vec4s, 2)
            count = self.source_outer * ceil_div(all_words, words)
            staging = tiles.staging(
                task, self.window_pixels, self.packet, words, tile.threads, True
            )
            column_words = (1 + self.exact) * steps * 2 * self.vec4_pitch
            stages = min(count, most_stages)
            shared = 4 * max(
                stages * (column_words + 4 * vec4s * self.pitch), tile.columns * (tile.rows + 4)
            )
            if (
                steps <= MOST_STEPS
                and staging.registers <= tile.spare_registers(self.blocks, self.exact)
                and shared <= tiles.shared_bytes_for(task.limits, self.blocks)
            ):
                return _Chunk(
                    words, count, vec4s, steps, column_words, staging.team, stages, shared
                )
        return None

    def _arranged(self, chunk: _Chunk) -> int:
        """The words of W, once it is laid out for the kernel and split into parts."""
        return self.column_tiles * chunk.in_sum * chunk.column_words

    def _shares(self, chunk: _Chunk) -> list[int]:
        """The chunks that a block may take. Blocks that share a sum should fill whole waves."""
        slots = self.task.limits.multiprocessors * self.blocks
        fitting = {waves * slots // self.count for waves in range(1, tiles.MOST_WAVES + 1)}
        splits = {1, *fitting, *[each // 2 for each in fitting]}
        most = MOST_SPLIT_BYTES // (4 * self.results)
        return sorted({ceil_div(chunk.in_sum, max(min(each, most), 1)) for each in splits})

    def _source(self, chunk: _Chunk, split_chunks: int, is_wide: bool) -> Source:
        tile, splits = self.tile, ceil_div(chunk.in_sum, split_chunks)
        window_steps = packed_strides(self.extents)
        rows = zip(self.task.axes, self.phases.spreads, window_steps, strict=True)
        moves = [axis.dilate // spread * step for axis, spread, step in rows]
        shifts = tiles.flat_offsets(self.phases.taps, moves)
        offsets = [shift + 4 * i * self.pitch for shift in shifts for i in range(chunk.vec4s)]
        return self.task.source(
            [*tiles.FILES, "gpu/window.h", "cuda/product.cu"],
            **tiles.tile_constants(self.task, tile, self.blocks, self.exact),
            WIDE=is_wide,
            MERGED=tuple(self.phases.merged),
            OUTER_PHASES=self.phases.outer,
            BOX=tuple(self.box),
            SPREAD=tuple(self.phases.spreads),
            BOX_PIXELS=math.prod(self.box),
            TILE_CHANNELS=self.channels,
            CHUNK=chunk.words,
            WHOLE=self.is_whole,
            GATHERS=self.gathers,
            STAGES=chunk.stages,
            SPLITS=splits,
            SPLIT_CHUNKS=split_chunks,
            STEPS=chunk.steps,
            VEC4_PITCH=self.vec4_pitch,
            VEC4_OFFSETS=(*offsets, 0),  # An odd vec4 out meets weights of zero.
            PLANE_PITCH=self.pitch,
            WINDOW_STEPS=tuple(window_steps),
            WINDOW_EXTENTS=tuple(self.extents),
            PACKET=self.packet,
            RESULT_PACKET=self.result_packet,
            WINDOW_PACKETS=self.window_pixels // self.packet,
            WINDOW_TEAM=chunk.team,
        )

    def _program(
        self, name: str, chunk: _Chunk, splits: int, source: Callable[[bool], Source], real: Task
    ) -> Program:
        tile, pieces = self.tile, self.phases.pieces(real, self.box)
        results = math.prod(real.geometry.shape(real.which.result)) if splits > 1 else 0
        blocks = self.column_tiles * math.prod(pieces) * splits
        arranged = 0 if self.gathers else self._arranged(chunk)
        launches = (
            Launch("arrange", ceil_div(arranged // (1 + self.exact), 4 * 256), 256),
            Launch("correlate", blocks, tile.threads, chunk.shared_bytes),
            Launch("add_splits", ceil_div(results, 256), 256),
        )
        return Program(
            name,
            source(real.is_wide),
            launches[self.gathers : 2 + (splits > 1)],
            real.sizes(pieces, results),
            4 * splits * results,
            4 * arranged // (1 + self.is_whole),
            (chunk.words, self._order),
        )

    @functools.cached_property
    def _order(self) -> Hashable:
        """With the chunk, all that the order of the arranged W follows."""
        task, steps = self.task, tuple([(a.kernel, a.stride) for a in self.task.axes])
        numbers = task.item_bytes, *self.tile[2:], self.channels, *self.phases.merged
        return task.upward, self.exact, self.is_whole, steps, numbers

    def _cycles(self, chunk: _Chunk, chunks: int) -> float:
        """One block's cycles on its multiprocessor, by what it keeps busy, times the waves."""
        task, tile, splits = self.task, self.tile, ceil_div(chunk.in_sum, chunks)
        products = tile.sides * costs.products(
            chunk.steps, tile.rows, tile.columns // tile.sides, self.exact
        )
        staged = chunk.words * 4 // task.item_bytes * self.window_pixels
        loads = staged / costs.WINDOW_ELEMENTS_PER_CYCLE
        loads += chunk.column_words / costs.WEIGHT_WORDS_PER_CYCLE
        loads += self.gathers * chunk.steps * 8 * tile.columns / costs.GATHERED_WORDS_PER_CYCLE
        loads += chunk.steps * tile.rows * tile.sides / costs.ROWS_READ_PER_CYCLE
        stores = math.prod(self.box) * self.channels * self.target_phases / costs.RESULTS_PER_CYCLE
        stores *= 1 + self.target_phases / self.channels * costs.PHASE_ADDRESS_COST
        scattered = task.axes[-1].stride // self.phases.merged[-1]
        if task.upward:
            stores *= 1 + (scattered - 1) * costs.SKIPPED_RESULT_COST
            if self.phases.merged[-1] > self.result_packet == 1:
                stores *= costs.SINGLE_RESULT_COST
        else:
            loads += staged * (scattered - 1) / costs.SKIPPED_ELEMENTS_PER_CYCLE
        mean = chunks * self.phases.live / self.phases.outer
        busy = mean * costs.overlapped(products, loads) + stores
        waiting = costs.CHUNK_WAIT + max(costs.LOAD_LATENCY - max(products, loads), 0)
        waiting = mean * waiting * (costs.THIRD_STAGE if chunk.stages > 2 else 1)
        count, units = self.count * splits, task.limits.multiprocessors
        cycles = costs.in_waves(count, units, self.blocks, busy, waiting + costs.BLOCK_WAIT)
        cycles += costs.adding(splits, self.results)
        if task.is_constant or self.gathers:
            return cycles + self._arranged(chunk) / costs.KEPT_WORDS_PER_CYCLE
        return (
            cycles + costs.ARRANGE_LAUNCH + self._arranged(chunk) / costs.ARRANGED_WORDS_PER_CYCLE
        )
