"""Plan kernels/product.cu: deconvolution and convolution on tensor cores."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from chainer_deconv.backends.cuda import tiles
from chainer_deconv.backends.cuda.tiles import Design, Shape
from chainer_deconv.backends.portable.launches import Launch, Recipe, Task, packed_steps
from chainer_deconv.phases import ceil_div, power_of_two

MOST_STEPS = 40  # in a chunk, all of which are unrolled
LEAST_SPLIT_CHUNKS = 8  # Fewer take less time than the launch that adds the splits.
MOST_SCRATCH_BYTES = 192 << 20  # for the arranged weights; the sums of splits take far less

# Threads, row tiles, most columns, and blocks on a multiprocessor.
BLOCKS = [
    (256, 1, 128, 2),
    (512, 1, 128, 1),
    (256, 2, 64, 2),
    (256, 1, 64, 3),
    (256, 1, 32, 4),
    (256, 2, 32, 3),
    (256, 1, 128, 1),
    (256, 2, 128, 1),
    (256, 2, 64, 1),
    (128, 1, 64, 2),
]


class _Phases(NamedTuple):
    """The layer on its stride phases, with those of the axes from `first` on merged."""

    first: int
    merged: list[int]
    lags: list[int]
    halos: list[int]
    cells: list[int]
    turns: int


def designs(task: Task, exact: bool) -> Iterator[Design]:
    axes = task.axes
    if any(a.stride > 1 and (a.dilate > 1 or a.stride > 2 * a.kernel) for a in axes):
        return
    strided = [index for index, axis in enumerate(axes) if axis.stride > 1]
    for first in (*strided, len(axes)):
        phases = _phases(task, first)
        for threads, row_tiles, most_columns, blocks in BLOCKS:
            yield from _design(task, exact, phases, Shape(threads, row_tiles, most_columns), blocks)


def _phases(task: Task, first: int) -> _Phases:
    axes = task.axes
    merged = [axis.stride if index >= first else 1 for index, axis in enumerate(axes)]
    lags = [ceil_div(axis.kernel, axis.stride) for axis in axes]
    cells = [axis.coarse for axis in axes]
    if task.upward:
        # Merged phases start together, so a pad can add a cell.
        cells = [ceil_div(a.fine + a.pad % m, a.stride) for a, m in zip(axes, merged, strict=True)]
    halos = [(count - 1) * axis.dilate for count, axis in zip(lags, axes, strict=True)]
    turns = math.prod(axis.stride for axis in axes[:first])
    return _Phases(first, merged, lags, halos, cells, turns)


@functools.lru_cache(maxsize=64)
def _box(sizes: tuple[int, ...], halos: tuple[int, ...], rows: int, may_be_odd: bool) -> list[int]:
    """At most `rows` cells, with little waste, few halo cells and long runs."""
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
        return boxes * (rows + 0.2 * window * (1 + 8 / box[-1])) * (1.05 if box[-1] % 8 else 1)

    best = min(map(with_last, sorted(lasts)), key=cost)
    return [min(size, power_of_two(whole)) for size, whole in zip(best, sizes, strict=True)]


def _design(
    task: Task, exact: bool, phases: _Phases, shape: Shape, blocks: int
) -> Iterator[Design]:
    (sources, targets), pair, parts = task.channels, 4 // task.item_bytes, 2 if exact else 1
    merged, lags, groups = math.prod(phases.merged), math.prod(phases.lags), task.geometry.groups
    source_phases, target_phases = (1, merged) if task.upward else (merged, 1)
    source_turns, target_turns = (1, phases.turns) if task.upward else (phases.turns, 1)
    if target_phases > shape.columns:
        return
    channel_tiles = ceil_div(targets, shape.columns // target_phases)
    tile_channels = ceil_div(targets, channel_tiles)
    shape = shape._replace(columns=tiles.width_for(tile_channels * target_phases))

    box = _box(
        tuple(phases.cells),
        tuple(phases.halos),
        shape.rows,
        tiles.has_own_kernels(task.axes[-1].coarse),
    )
    extents = [size + halo for size, halo in zip(box, phases.halos, strict=True)]
    # The four planes of a quad start 8 banks apart.
    pitch = ceil_div(math.prod(extents) - 8, 16) * 16 + 8
    window_cells, words = math.prod(extents) * source_phases, ceil_div(sources, pair)
    unit = 4 // math.gcd(4, source_phases)

    # The largest chunk of source channels that the registers and the shared memory allow.
    for chunk in sorted({min(most, words) for most in (32, 16, 8, 4, unit, 1)}, reverse=True):
        quads = ceil_div(chunk * source_phases, 4)
        steps, chunks = ceil_div(lags * quads, 2), source_turns * ceil_div(words, chunk)
        staging = tiles.staging(window_cells, chunk, shape.threads, pair)
        column_words, stages = parts * steps * 8 * shape.columns, min(chunks, 2)
        shared = 4 * max(
            stages * (column_words + 4 * quads * pitch), shape.columns * (shape.rows + 4)
        )
        if (
            steps <= MOST_STEPS
            and staging.registers <= shape.spare_registers(blocks, exact)
            and shared <= tiles.shared_bytes_for(task.limits, blocks)
        ):
            break
    else:
        return

    column_tiles = groups * channel_tiles * target_turns
    count, arranged = (
        column_tiles * math.prod(map(ceil_div, phases.cells, box)),
        column_tiles * chunks * column_words,
    )
    if 4 * arranged > MOST_SCRATCH_BYTES or count >= 2**30:
        return
    window_steps = packed_steps(extents)
    shifts = tiles.flat_offsets(
        phases.lags, [a.dilate * s for a, s in zip(task.axes, window_steps, strict=True)]
    )
    offsets = [shift + 4 * quad * pitch for shift in shifts for quad in range(quads)]
    name = f"product, {shape.rows} x {shape.columns} by {shape.threads} x {blocks}, {merged} phases"
    slots = task.limits.multiprocessors * blocks
    split_chunks = max(2 * ceil_div(chunks, 2 * max(slots // count, 1)), LEAST_SPLIT_CHUNKS)
    splits = ceil_div(chunks, split_chunks)

    def recipe(real: Task) -> Recipe:
        source = real.source(
            [*tiles.FILES, "cuda/kernels/product.cu"],
            **tiles.tile_constants(task, shape, blocks, exact),
            MERGED=tuple(phases.merged),
            TURNS=phases.turns,
            BOX=tuple(box),
            BOX_CELLS=math.prod(box),
            TILE_CHANNELS=tile_channels,
            CHUNK=chunk,
            STAGES=stages,
            SPLITS=splits,
            SPLIT_CHUNKS=split_chunks,
            STEPS=steps,
            QUAD_PITCH=4 * shape.columns,
            QUAD_OFFSETS=(*offsets, 0),  # An odd quad out meets weights of zero.
            PLANE_PITCH=pitch,
            WINDOW_STEPS=tuple(window_steps),
            WINDOW_CELLS=window_cells,
            WINDOW_TEAM=staging.team,
        )
        pieces = list(map(ceil_div, _phases(real, phases.first).cells, box))
        results = math.prod(real.geometry.shape(real.which)) if splits > 1 else 0
        launches = (
            Launch("arrange", ceil_div(arranged // parts, 256), 256),
            Launch("correlate", column_tiles * math.prod(pieces) * splits, shape.threads, shared),
            *([Launch("add_splits", ceil_div(results, 256), 256)] if results else []),
        )
        scratch_bytes = 4 * (arranged + splits * results)
        return Recipe(name, source, launches, real.sizes(pieces, results), scratch_bytes, True)

    # One block's cycles on its multiprocessor, by what it keeps busy.
    products = steps * shape.rows * max(shape.columns, 24) / 128 * (3 if exact else 1)
    loads = chunk * pair * window_cells / 12 + column_words / 24 + steps * shape.rows / 4
    scattered = task.axes[-1].stride // phases.merged[-1]
    if not task.upward:
        loads += chunk * pair * window_cells * (scattered - 1) / 16
    stores = math.prod(box) * tile_channels * target_phases * (scattered if task.upward else 1) / 10
    stores *= 1 + target_phases / tile_channels / 16  # Each phase works out its own addresses.
    chunks = min(chunks, split_chunks)
    busy = chunks * (max(products, loads) + 0.7 * min(products, loads)) + stores
    waiting = chunks * (400 + max(900 - max(products, loads), 0)) + 3000
    cycles = ceil_div(count * splits, slots) * (max(busy * blocks, busy + waiting) + 0.1 * waiting)
    cycles += (splits > 1) * (5000 + 100 * splits) + arranged / 200
    yield Design(name, cycles, recipe)
