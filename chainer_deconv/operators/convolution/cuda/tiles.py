"""What the planners of the two tensor-core kernels share."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div, power_of_two
from chainer_deconv.devices.kernels import Limits
from chainer_deconv.operators.convolution.gpu.program import Program, Task

FILES = [f"cuda/{name}.cuh" for name in ("instructions", "tile", "stager")]
WIDTHS = (8, 16, 32, 48, 64, 96, 128, 256)  # columns that take at most three instructions
LEAST_CAPABILITY = 80
BARRIER_BYTES = 128  # of shared memory, for BulkCopies
MOST_WIDENING = 1.6  # of a window's row, to whole packets
MOST_WAVES = 4  # of blocks that share sums
HEAVY = 1 << 35  # products, from which a box that suits a short axis is worth its compilation
# Below so many products and weights, any kernel takes about as long as its launch.
LIGHT, LIGHT_WEIGHTS = 1 << 26, 1 << 17


class Schedule(NamedTuple):
    """A kernel, planned for a typical task and fit for any of similar sizes."""

    name: str
    cycles: float  # an estimate, good enough to rank by
    program: Callable[[Task], Program]


class Tile(NamedTuple):
    """Of a block's tile."""

    threads: int
    row_tiles: int  # of 16 rows, for each warp
    columns: int
    sides: int = 1  # of the columns, each with its own left operand

    @property
    def rows(self) -> int:
        return self.threads // 2 * self.row_tiles

    def registers(self, blocks: int) -> int:
        return min(65536 // (self.threads * blocks), 255)

    def spare_registers(self, blocks: int, exact: bool) -> int:
        """Those left for staging, after the sums, the left operand and the bookkeeping."""
        operands = (2 if exact else 1) * self.row_tiles
        left = 8 * max(operands * self.sides, 2 if self.columns <= 32 else 1)
        return self.registers(blocks) - operands * self.columns // 2 - left - 24


class Staging(NamedTuple):
    """How the threads share the loading of some planes of pixels: see stager.cuh."""

    team: int
    registers: int


def packet(task: Task) -> int:
    """The adjacent pixels that can be copied at once."""
    last = task.axes[-1]
    return math.gcd(4, last.coarse, last.fine)


def widened(extent: int, lead: int, width: int) -> tuple[int, int]:
    """A row's extent in whole packets, and their width. Short rows would grow too much."""
    grown = ceil_div(extent + lead, width) * width
    return (grown, width) if grown <= MOST_WIDENING * extent else (extent, 1)


def staging(
    task: Task, pixels: int, width: int, planes: int, threads: int, is_left: bool
) -> Staging:
    packets, is_copied = pixels // width, is_left and task.item_bytes == 4
    held = 0 if is_copied else max(width, 4 // task.item_bytes)  # registers for each packet

    def with_team(team: int) -> tuple[int, Staging]:
        rounds, shares = ceil_div(packets, team), ceil_div(planes, threads // team)
        return rounds * (max(held, 1) * shares + 3), Staging(team, rounds * (held * shares + 3))

    teams = [team for team in (threads, 256, 128, 64, 32) if threads % team == 0]
    teams += [team for team in (16, 8, 4, 2) if packets <= team or team * width >= 32]
    return min(map(with_team, teams), key=lambda found: found[0])[1]


def width_for(columns: int) -> int:
    return next(width for width in WIDTHS if width >= columns)


def shared_bytes_for(limits: Limits, blocks: int) -> int:
    """What each of that many blocks on a multiprocessor can have. The driver keeps 1 KiB."""
    share = min(limits.shared_per_multiprocessor // blocks - 1024, limits.shared_per_block)
    return share - BARRIER_BYTES


def has_own_kernels(size: int) -> bool:
    """Small and round sizes do. The others share, so that a changing length rarely compiles."""
    return size <= 40 or (size <= 256 and size % 8 == 0) or (size <= 1024 and size % 64 == 0)


def typical(task: Task) -> Task:
    """The task that stands for all of similar sizes."""
    axes, pixels = [], math.prod(axis.coarse for axis in task.axes)
    is_heavy = pixels * task.weights >= HEAVY
    is_light = pixels * task.weights < LIGHT and task.weights < LIGHT_WEIGHTS
    for axis in task.geometry.axes:
        size = axis.coarse
        if is_light:
            size = size if size == power_of_two(size) else power_of_two(size) - 1
        elif not (has_own_kernels(size) or (is_heavy and size <= 256)):
            # Whether packets fit stays the same.
            size = power_of_two(size) * 7 // 8 - (1 if size % 4 else 4)
        axes.append(
            axis._replace(coarse=size, fine=max(axis.fine + (size - axis.coarse) * axis.stride, 1))
        )
    batch = power_of_two(task.geometry.batch)
    return task._replace(geometry=task.geometry._replace(batch=batch, axes=tuple(axes)))


def flat_offsets(counts: Sequence[int], steps: Sequence[int]) -> list[int]:
    ranges = [range(0, count * step, step) for count, step in zip(counts, steps, strict=True)]
    return [sum(offsets) for offsets in itertools.product(*ranges)]


def tile_constants(task: Task, tile: Tile, blocks: int, exact: bool) -> dict[str, int]:
    return {
        "THREADS": tile.threads,
        "ROW_TILES": tile.row_tiles,
        "COLUMNS": tile.columns,
        "SIDES": tile.sides,
        "BLOCKS": blocks,
        "EXACT": exact,
        "WARPGROUPS": task.limits.capability == 90,
    }


def fill_box(sizes: Sequence[int], halos: Sequence[float], last: int, pixels: int) -> list[int]:
    """A box of powers of two, `last` long, that has up to `pixels` pixels and little halo."""
    box = [1] * (len(sizes) - 1) + [last]

    def gain(axis: int) -> float:
        size, half = sizes[axis], box[axis]
        # The share of a doubled box that is halo or lies past the end, against the present one's.
        before = ceil_div(size, half) * (half + halos[axis])
        return before / (ceil_div(size, 2 * half) * (2 * half + halos[axis])) + axis * 1e-3

    while 2 * math.prod(box) <= pixels:
        box[max(range(len(box) - 1), key=gain)] *= 2
    return box
