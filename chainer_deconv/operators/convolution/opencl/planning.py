"""The kernels for a problem, the likely fastest first. Needs no OpenCL."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import ceil_div, power_of_two
from chainer_deconv.devices.kernels import Launch, Limits
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu import direct
from chainer_deconv.operators.convolution.gpu.program import Program, Task
from chainer_deconv.operators.convolution.opencl import costs
from chainer_deconv.operators.convolution.problem import Problem

LEAST_THREADS = 64
MOST_PART_BYTES = 128 << 20  # for all the partial sums of a filter gradient
_INT_LIMIT = 2**31 - 2**20


class Tile(NamedTuple):
    """A block's share of a product, and a thread's share of that."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    depth: int = 16

    @property
    def threads(self) -> int:
        return self.rows // self.own_rows * self.columns // self.own_columns

    def shared_bytes(self, task: Task) -> int:
        return self.depth * (self.rows + self.columns + 8) * task.sum_bytes


TILES = [
    Tile(128, 128, 8, 8),
    Tile(256, 64, 8, 8),
    Tile(128, 64, 8, 8),
    Tile(256, 32, 8, 8),
    Tile(256, 16, 4, 8),
    Tile(256, 8, 4, 4),
    Tile(64, 64, 4, 4),
    Tile(64, 16, 4, 4),
]


def programs(problem: Problem, limits: Limits) -> list[Program]:
    task = Task.of(problem, limits)
    if limits.threads < LEAST_THREADS:
        raise Refusal(f"it needs work-groups of {LEAST_THREADS}, not at most {limits.threads}")
    if max(task.weights, *(max(axis.stride, axis.dilate) for axis in task.axes)) > _INT_LIMIT:
        raise Refusal("the size of W, strides and dilations must be less than 2**31")
    products = _gradients(task) if task.which is Pass.FILTER_GRADIENT else _correlations(task)
    if (own := next(direct.options(task), None)) is None:
        return [*products]
    return [own.program(task), *products] if own.is_promising else [*products, own.program(task)]


def _tiles(task: Task, rows: int, columns: int, depth: int, copies: int) -> list[Tile]:
    """The best for some copies of a product, then the smallest: a driver may refuse the first."""
    limits, fitting = task.limits, []
    for tile in TILES:
        most = min(tile.depth, limits.shared_per_block * tile.depth // tile.shared_bytes(task))
        depths = [each for each in (16, 8, 4) if tile.threads // tile.rows <= each <= most]
        # The sums of a thread must fit its registers.
        has_room = tile.own_rows * tile.own_columns * task.sum_bytes <= 256
        if depths and has_room and tile.threads <= limits.threads:
            best = min(
                depths, key=lambda each: ceil_div(depth, each) * (each + costs.SLAB_BARRIERS)
            )
            fitting.append(tile._replace(depth=best))

    def cost(tile: Tile) -> float:
        blocks = copies * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        # Beside its products, a block loads local memory, and each thread reads it.
        reads = 1 + costs.LOCAL_READ / tile.own_rows + costs.LOCAL_READ / tile.own_columns
        work = (
            tile.rows * tile.columns * reads
            + costs.ROW_LOAD * tile.rows
            + costs.COLUMN_LOAD * tile.columns
        )
        return max(blocks, limits.multiprocessors) * work

    return list(dict.fromkeys([*sorted(fitting, key=cost)[:1], *fitting[-1:]]))


def _constants(task: Task, tile: Tile) -> dict[str, int]:
    names = {name.upper(): value for name, value in tile._asdict().items()}
    # On a CPU, unrolling only slows the compiler down.
    return names | {"THREADS": tile.threads, "UNROLLS_SLABS": not task.limits.is_cpu}


def _correlations(task: Task) -> Iterator[Program]:
    (sources, targets), groups, axes = task.channels, task.geometry.groups, task.axes
    phases = [
        axis.stride if task.upward and axis.dilate == 1 and axis.stride <= 2 * axis.kernel else 1
        for axis in axes
    ]
    pieces = [
        ceil_div(axis.fine + axis.pad % count, count) if task.upward else axis.coarse
        for axis, count in zip(axes, phases, strict=True)
    ]
    phase_taps = math.prod(map(ceil_div, (axis.kernel for axis in axes), phases))
    rows, columns = math.prod(pieces), targets * math.prod(phases)
    # Rounded, so that inputs of varying length share their kernels.
    for tile in _tiles(task, power_of_two(rows), columns, sources, groups):
        tiles = groups * ceil_div(columns, tile.columns)
        arranged = tiles * tile.columns * phase_taps * ceil_div(sources, tile.depth) * tile.depth
        if arranged > _INT_LIMIT:
            continue
        counts = {
            "ALL_PHASES": math.prod(phases),
            "PHASE_TAPS": phase_taps,
            **_constants(task, tile),
        }
        yield Program(
            f"matrix, {tile.rows} x {tile.columns}",
            task.source(
                ["gpu/window.h", "opencl/matrix.cl", "opencl/correlation.cl"],
                PHASES=tuple(phases),
                **counts,
            ),
            (
                Launch("arrange", ceil_div(arranged, task.block_threads), task.block_threads),
                Launch("correlate", tiles * ceil_div(rows, tile.rows), tile.threads),
            ),
            task.sizes(pieces, rows),
            0,
            arranged * task.sum_bytes,
        )


def _gradients(task: Task) -> Iterator[Program]:
    (fine, coarse), groups = task.channels, task.geometry.groups
    rows, pieces = fine * task.geometry.taps, [axis.coarse for axis in task.axes]
    pixels, part_bytes = math.prod(pieces), task.weights * task.sum_bytes
    most_parts = max(min(power_of_two(pixels) // 256, MOST_PART_BYTES // part_bytes), 1)
    files = ["gpu/partial_sums.h", "opencl/matrix.cl", "opencl/gradient.cl"]
    for tile in _tiles(task, rows, coarse, 16, groups * most_parts):
        tiles = groups * ceil_div(rows, tile.rows) * ceil_div(coarse, tile.columns)
        # Enough parts to fill the device, and to keep each sum short enough to stay accurate.
        parts = min(max(4 * task.limits.multiprocessors // tiles, pixels >> 13, 1), most_parts)
        yield Program(
            f"matrix, {tile.rows} x {tile.columns}",
            task.source(files, **_constants(task, tile)),
            (Launch("sum_part", tiles * parts, tile.threads), task.adding_parts(parts)),
            task.sizes(pieces, pixels, parts),
            parts * part_bytes,
        )
