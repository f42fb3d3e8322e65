"""What the two methods' planners share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from chainer_deconv.phases import ceil_div

PARTIAL_SUM_BYTES = 12 << 20  # for the copies of a filter gradient that threads add to


class Vectors(NamedTuple):
    """The processor, as planning sees it for one type of number."""

    item_bytes: int
    lanes: int
    panel: int  # columns of a register tile


class Blueprint(NamedTuple):
    name: str
    method: str
    plan: tuple[Any, ...]  # as module.cpp reads it
    cycles: float  # an estimate for one core, good enough to choose by
    thread_bytes: int  # of scratch for each thread


def even(size: int, most: int, unit: int = 1) -> int:
    """The least multiple of `unit` that cuts `size` into as few pieces as `most` would."""
    pieces = ceil_div(size, max(most // unit, 1) * unit)
    return ceil_div(size, pieces * unit) * unit


def fit_box(
    sizes: Sequence[int], halos: Sequence[int], reluctance: Sequence[float], room: int
) -> list[int]:
    """Cut a box, whose first axis is the batch, until it fits in `room` with its halos."""
    box = list(sizes)

    def volume() -> int:
        return math.prod(size + halo for size, halo in zip(box, halos, strict=True))

    while volume() > room and max(box) > 1:
        axis = 0 if box[0] > 1 else max(range(len(box)), key=lambda i: (box[i] - 1) / reluctance[i])
        fitting = room * (box[axis] + halos[axis]) // volume() - halos[axis]
        box[axis] = max(fitting, 1 if axis == 0 else box[axis] * 2 // 3, 1)
    return [even(size, most) for size, most in zip(sizes, box, strict=True)]
