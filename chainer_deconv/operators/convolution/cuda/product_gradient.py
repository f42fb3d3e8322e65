"""Plan product_gradient.cu: the filter gradient on tensor cores."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from chainer_deconv.core.integers import ceil_div, power_of_two
from chainer_deconv.devices.kernels import Launch, Source
from chainer_deconv.operators.convolution.cuda import costs, tiles
from chainer_deconv.operators.convolution.cuda.tiles import Schedule, Tile
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis
from chainer_deconv.operators.convolution.gpu.program import Program, Task

MOST_WORKSPACE_BYTES = 64 << 20

_BANKS, _SAMPLED_ROWS = 32, 72

# Threads, row tiles, most columns, and blocks on a multiprocessor.
BLOCKS = [
    (256, 2, 128, 1),
    (512, 1, 128, 1),
    (256, 1, 128, 1),
    (256, 1, 128, 2),
    (256, 1, 256, 1),
    (256, 2, 64, 1),
    (256, 1, 64, 2),
    (256, 2, 32, 2),
    (256, 1, 32, 3),
    (384, 1, 64, 1),
    (128, 1, 128, 3),
    (128, 1, 64, 4),
    (128, 1, 64, 2),
]


def schedules(task: Task, exact: bool) -> Iterator[Schedule]:
    kernels, last = [axis.kernel for axis in task.axes], len(task.axes) - 1
    for threads, row_tiles, most_columns, blocks in BLOCKS:
        coarse = task.geometry.coarse_channels
        tile = Tile(
            threads, row_tiles, tiles.width_for(ceil_div(coarse, ceil_div(coarse, most_columns)))
        )
        # Leave as many of the inner axes' taps in the rows as fit, or else fewer.
        for apart in [*(a for a in range(1, last) if kernels[a] > 1), last]:
            if math.prod(kernels[apart:]) <= tile.rows and (
                found := _schedule(task, exact, tile, blocks, apart)
            ):
                yield found
                if task.axes[apart].dilate == 1:  # A dilation's halo may cost more than it saves.
                    break


def _schedule(task: Task, exact: bool, tile: Tile, blocks: int, apart: int) -> Schedule | None:
    axes, (fine, coarse), pair, parts = task.axes, task.channels, 4 // task.item_bytes, 1 + exact
    tile_taps = math.prod(axis.kernel for axis in axes[apart:])
    row_tiles = ceil_div(fine, tile.rows // tile_taps)
    tile_channels = ceil_div(fine, row_tiles)
    pixels, packet = _pixels(task), tiles.packet(task)
    vec4_pitch = 4 * tile.columns + 4  # so that the pixels of a run go to different banks

    # The largest box that the registers and the shared memory allow.
    for box_pixels in (256, 128, 64, 32, 16, 8):
        if box_pixels > max(math.prod(map(power_of_two, pixels)), 8):
            continue
        box = _box(axes, pixels, apart, box_pixels)
        extents = _extents(axes, box, apart)
        extents[-1], width = tiles.widened(extents[-1], -axes[-1].pad % packet, packet)
        window = tiles.staging(task, math.prod(extents), width, tile_channels, tile.threads, True)
        columns = tiles.staging(task, box_pixels, packet, tile.columns, tile.threads, False)
        if window.registers + columns.registers > tile.spare_registers(blocks, exact):
            continue
        pitch, *window_steps = _padded_steps(
            tuple(a._replace(coarse=0, fine=0, pad=0) for a in axes), tuple(extents), apart, width
        )
        shared = 8 * (parts * box_pixels // 4 * vec4_pitch + tile_channels * pitch + 3)
        if shared <= tiles.shared_bytes_for(task.limits, blocks):
            break
    else:
        return None

    count = math.prod(map(ceil_div, pixels, box))
    units = (
        task.geometry.groups
        * ceil_div(coarse, tile.columns)
        * row_tiles
        * task.geometry.taps
        // tile_taps
    )
    if count >= 2**30:
        return None

    # One chunk's cycles on its multiprocessor, by what it keeps busy.
    products = costs.products(box_pixels / 8, tile.rows, tile.columns, exact)
    staged = pair * (tile_channels * math.prod(extents) + tile.columns * box_pixels)
    loads = staged / costs.GRADIENT_ELEMENTS_PER_CYCLE * (1 + costs.GRADIENT_RUN_COST / box[-1])
    loads += box_pixels / 8 * tile.rows / costs.ROWS_READ_PER_CYCLE
    busy = costs.overlapped(products, loads)
    waiting = costs.GRADIENT_CHUNK_WAIT + max(costs.LOAD_LATENCY - busy, 0)
    stores, multiprocessors = (
        tile.rows * tile.columns / costs.RESULTS_PER_CYCLE,
        task.limits.multiprocessors,
    )

    def cycles(parts: int) -> float:
        chunks = ceil_div(count, parts)
        own = chunks * busy + stores, chunks * waiting + costs.GRADIENT_BLOCK_WAIT
        waves = costs.in_waves(units * parts, multiprocessors, blocks, *own)
        return waves + costs.adding(parts, task.weights)

    fitting = [waves * multiprocessors * blocks // units for waves in range(tiles.MOST_WAVES + 1)]
    most = min(count // 2, MOST_WORKSPACE_BYTES // (4 * task.weights))
    shares = min((max(min(each, most), 1) for each in fitting), key=cycles)
    pixel_steps = [
        step * (1 if a < apart else axes[a].stride) for a, step in enumerate(window_steps)
    ]
    name = f"product, {tile.rows} x {tile.columns} by {tile.threads} x {blocks}, {tile_taps} taps"

    @functools.cache
    def source_for(is_wide: bool) -> Source:
        return task.source(
            [*tiles.FILES, "gpu/partial_sums.h", "cuda/product_gradient.cu"],
            **tiles.tile_constants(task, tile, blocks, exact),
            WIDE=is_wide,
            APART=apart,
            BOX=tuple(box),
            TILE_CHANNELS=tile_channels,
            STEPS=box_pixels // 8,
            VEC4_PITCH=vec4_pitch,
            VEC4_OFFSETS=tuple(tiles.flat_offsets(box, pixel_steps)[::4]),
            PLANE_PITCH=pitch,
            WINDOW_STEPS=tuple(window_steps),
            WINDOW_EXTENTS=tuple(extents),
            STAGES=2,
            PACKET=packet,
            WINDOW_PACKET=width,
            WINDOW_PACKETS=math.prod(extents) // width,
            WINDOW_TEAM=window.team,
            COLUMN_TEAM=columns.team,
        )

    def program(real: Task) -> Program:
        source, pieces = source_for(real.is_wide), list(map(ceil_div, _pixels(real), box))
        used = min(shares, math.prod(pieces))
        launches = Launch("sum_part", units * used, tile.threads, shared), real.adding_parts(used)
        sizes = real.sizes(pieces, math.prod(pieces), used)
        if used == 1:
            return Program(name, source, launches[:1], sizes, 0)
        return Program(name, source, launches, sizes, 4 * real.weights * used)

    return Schedule(name, cycles(shares), program)


def _pixels(task: Task) -> list[int]:
    batch, *sizes = (axis.coarse for axis in task.axes)
    return [ceil_div(batch, 4 // task.item_bytes), *sizes]


def _extents(axes: Sequence[Axis], box: Sequence[int], apart: int) -> list[int]:
    """Of the fine pixels under a box."""
    reaches = [axis._replace(coarse=size).reach for axis, size in zip(axes, box, strict=True)]
    return [*box[:apart], *reaches[apart:]]


def _box(axes: Sequence[Axis], sizes: Sequence[int], apart: int, box_pixels: int) -> list[int]:
    halos = [0 if a < apart else max(axis.span / axis.stride - 1, 0) for a, axis in enumerate(axes)]

    def cost(box: list[int]) -> float:
        moved = math.prod(size + halo for size, halo in zip(box, halos, strict=True)) + box_pixels
        return math.prod(map(ceil_div, sizes, box)) * moved * (1 + costs.RUN_COST / box[-1])

    lasts = [last for last in (4, 8, 16, 32, 64) if last <= box_pixels]
    return min((tiles.fill_box(sizes, halos, last, box_pixels) for last in lasts), key=cost)


@functools.lru_cache(maxsize=1024)
def _padded_steps(
    axes: tuple[Axis, ...], extents: tuple[int, ...], apart: int, width: int
) -> list[int]:
    """The steps of a window's planes and axes, padded so that a warp's reads meet in few banks."""
    last, steps = axes[-1], [1]
    taps = np.arange(last.kernel) * last.dilate  # the offsets of the rows, on the axes so far
    for a in reversed(range(len(axes))):
        # The step outside axis `a`: that of the axis before it, or of the planes.
        step, outer = steps[0] * extents[a], axes[a - 1] if a else UNIT_AXIS
        if a == 0 or (a > apart and outer.kernel > 1):
            tried = step + np.arange(0, _BANKS, width)
            places, inner = np.divmod(np.arange(_SAMPLED_ROWS), len(taps))
            rows = np.outer(tried * outer.dilate, places) + taps[inner]
            step = int(tried[_conflicts(rows, last.stride).argmin()])
            taps = np.add.outer(np.arange(outer.kernel) * outer.dilate * step, taps).ravel()
        steps.insert(0, step)
    return steps


def _conflicts(rows: np.ndarray, stride: int) -> np.ndarray:
    """For each list of rows, the passes that it takes. A warp reads 4 words of 8 rows at a time."""
    words = np.sort((rows[..., None] + np.arange(4) * stride).reshape(len(rows), -1, 32))
    banks = np.where(np.diff(words, prepend=-1) > 0, words % _BANKS, -1)  # Equal words count once.
    return np.asarray((banks[..., None] == np.arange(_BANKS)).sum(2).max(2).sum(1))
