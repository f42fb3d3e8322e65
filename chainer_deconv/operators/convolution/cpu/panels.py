"""Schedule the method of panels.hpp."""

import functools
import math
from collections.abc import Iterator

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.operators.convolution.cpu.schedule import Schedule, Sizes, Vectors
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass, Role

MOST_SOURCE_BYTES = 8 << 20  # All threads share a copy.
MOST_TAPS = 1024
LEAST = 16  # pixels for each tap and thread
TOGETHER = 192  # pixels for each tap, whose rows of x should stay in a second-level cache


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    if not vectors.is_constant:
        return
    roles = (Role.COARSE, Role.FINE)[:: 1 if which is Pass.DECONVOLUTION else -1]
    (_, depth, *source), (_, width, *target) = map(geometry.shape, roles)
    sources, targets = geometry.batch * math.prod(source), geometry.batch * math.prod(target)
    shared_bytes = sources * (depth + 32 * geometry.groups) * vectors.item_bytes
    if (
        shared_bytes > MOST_SOURCE_BYTES
        or targets * geometry.taps > 1 << 19
        or geometry.taps > MOST_TAPS
    ):
        return
    depth, width = depth // geometry.groups, width // geometry.groups
    panels, columns = ceil_div(width, vectors.panel), ceil_div(width, vectors.lanes)
    counts = [*map(_pairs, geometry.axes)]
    pairs = geometry.batch * math.prod(map(sum, counts))
    live_taps = math.prod(sum(map(bool, each)) for each in counts)
    most = TOGETHER * min(max(targets // sources, 1), 4)
    ranges, product = ceil_div(targets, most), pairs * depth * columns
    terms: dict[str, float] = {
        "product": product,
        "narrow": product * (columns == 1) + 2 * live_taps * ranges * depth * columns,
        "update": pairs * columns * ceil_div(depth * vectors.panel, 3072),
        "waiting": max(live_taps * depth * columns * vectors.lanes - product * 0.7, 0),
        "move": sources * depth + targets * columns * vectors.lanes,
    }
    terms = {name: count * geometry.groups for name, count in terms.items()}
    terms["listed"] = targets * geometry.taps

    def sizes(threads: int) -> Sizes:
        # Each range reads all of W, which few pixels would not hide.
        shares = (
            threads
            if pairs >= LEAST * threads * live_taps
            else max(min(threads // panels, targets // 6), 1)
        )
        count = ceil_div(ceil_div(targets, most), shares) * shares
        return ((ceil_div(targets, count),),)

    kept = geometry.groups * columns * vectors.lanes * geometry.taps * depth
    items = geometry.groups * panels * ceil_div(targets, 24)
    yield Schedule("panels", "panels", sizes, terms, 1 << 18, items, shared_bytes, kept=kept)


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
