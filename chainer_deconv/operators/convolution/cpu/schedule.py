"""What the methods' planners share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import even
from chainer_deconv.devices.cpu.native import Level

PARTIAL_SUM_BYTES = 12 << 20  # for the copies of a filter gradient that threads add to


class Vectors(NamedTuple):
    """The processor, as planning sees it for one type of number."""

    item_bytes: int
    lanes: int
    panel: int  # columns of a register tile

    @staticmethod
    def of(level: Level, item_bytes: int) -> "Vectors":
        lanes = level.vector_bytes // item_bytes
        return Vectors(item_bytes, lanes, (level.registers - 1) // 7 * lanes)  # as arithmetic.inc


class Schedule(NamedTuple):
    """A method, with the sizes into which it cuts a pass."""

    name: str
    method: str
    sizes: tuple[tuple[int, ...], ...]  # as methods.cpp reads them
    cycles: float  # an estimate for one core, good enough to choose by
    thread_bytes: int  # of workspace for each thread
    matrices: tuple[float, ...] = ()  # Winograd's


def fit_box(
    sizes: Sequence[int], halos: Sequence[int], cut_costs: Sequence[float], room: int
) -> list[int]:
    """Cut a box, whose first axis is the batch, until it fits in `room` with its halos."""
    box = list(sizes)

    def volume() -> int:
        return math.prod(size + halo for size, halo in zip(box, halos, strict=True))

    while volume() > room and max(box) > 1:
        axis = 0 if box[0] > 1 else max(range(len(box)), key=lambda i: (box[i] - 1) / cut_costs[i])
        fitting = room * (box[axis] + halos[axis]) // volume() - halos[axis]
        box[axis] = max(fitting, 1 if axis == 0 else box[axis] * 2 // 3, 1)
    return [even(size, most) for size, most in zip(sizes, box, strict=True)]
