"""Schedule the method of panels.hpp."""

import functools
import math
from collections.abc import Iterator

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.operators.convolution.cpu.schedule import (
    Schedule,
    Sizes,
    Vectors,
    priced,
    waves,
)
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass, Role

SHARED_BYTES = 8 << 20  # for a copy of x that all threads share
OWN_BYTES = 1 << 20  # for one thread's part of it
MOST_PAIRS = 1 << 19  # in the lists of all ranges, if they are shared
MOST_TAPS, MOST_OWN_TAPS = 1024, 64
TOGETHER = 192  # pixels for each tap, whose rows of x should stay in a second-level cache
BARRIER_CYCLES = 8000
CROWDING = 0.85  # Many cores slow it less than they do the direct method.


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    upward, groups, taps = which is Pass.DECONVOLUTION, geometry.groups, geometry.taps
    if which is Pass.FILTER_GRADIENT or taps > MOST_TAPS:
        return
    roles = (Role.COARSE, Role.FINE)[:: 1 if upward else -1]
    (_, depth, *source), (_, width, *target) = map(geometry.shape, roles)
    sources, targets = geometry.batch * math.prod(source), geometry.batch * math.prod(target)
    depth, width = depth // groups, width // groups
    panels, columns = ceil_div(width, vectors.panel), ceil_div(width, vectors.lanes)
    counts = [*map(_pairs, geometry.axes)]
    pairs = geometry.batch * math.prod(map(sum, counts))
    live_taps = math.prod(sum(map(bool, each)) for each in counts)
    live, blocks = live_taps * depth * columns, ceil_div(depth * vectors.panel, 3072)
    # A deconvolution's W is turned one filter at a time.
    run = depth * taps if taps == 1 or not upward else taps
    turned = ceil_div(run, vectors.lanes) * vectors.lanes * taps / run
    halo = 0  # source pixels that a range needs beyond its share
    for axis, size in zip(geometry.axes, source, strict=True):
        reach = (axis.span - 1) // axis.stride if upward else max(axis.span, axis.stride) - 1
        halo = halo * size + min(reach, size)
    idle_lanes = sum(  # in the squares that turn x and the result
        geometry.batch * math.prod([n + -n % vectors.lanes for n in square]) - whole
        for square, whole in (
            ((math.prod(source), depth), sources * depth),
            ((math.prod(target), width), targets * columns * vectors.lanes),
        )
    )
    row_bytes = (depth + 32) * vectors.item_bytes
    product, most = pairs * depth * columns, TOGETHER * min(max(targets // sources, 1), 4)
    unhidden = max(live * vectors.lanes - product * 0.7, 0)  # weights, by the products

    def terms(ranges: int, owns_x: bool, owns_W: bool) -> dict[str, float]:
        packings = 0 if vectors.is_constant else ranges if owns_W else 1
        found = {
            "product": product,
            "narrow": product * (columns == 1) + 2 * live * ranges,
            "tile": (pairs / 6 + live_taps * ranges) * panels * blocks,
            "waiting": unhidden if vectors.is_constant else unhidden / 4,
            "move": (sources + owns_x * (ranges - 1) * halo) * depth,
            "far_move": sources * depth * (not owns_x and sources * row_bytes > OWN_BYTES),
            "result": targets * columns * vectors.lanes,
            "idle_lane": idle_lanes,
            "weight": packings * turned * depth * columns * vectors.lanes,
            "far_weight": packings * (not owns_W) * taps * depth * columns * vectors.lanes,
            "listed": targets * taps / (1 if owns_x else groups),
            "block": ranges * panels,
        }
        return {name: count * groups for name, count in found.items()}

    def cuts(threads: int) -> Iterator[tuple[int, bool, bool]]:
        if groups * sources * row_bytes <= SHARED_BYTES and targets * taps <= MOST_PAIRS:
            least, shares = ceil_div(targets, most), ceil_div(threads, groups * panels)
            for unit in shares, 2 * shares, 4 * shares, threads:
                yield min(ceil_div(least, unit) * unit, targets), False, False
            if not vectors.is_constant and taps <= MOST_OWN_TAPS:
                for unit in shares, 2 * shares:
                    yield min(ceil_div(least, 2 * unit) * unit, targets), False, True
        if (room := OWN_BYTES // row_bytes - halo) > halo // 2:
            least = max(ceil_div(targets, most), ceil_div(sources, room))
            for unit in threads, 2 * threads, 4 * threads:
                if (ranges := ceil_div(least, unit) * unit) <= targets or unit == threads:
                    yield min(ranges, targets), True, False

    def cycles(threads: int, cut: tuple[int, bool, bool]) -> float:
        ranges, owns_x, _ = cut
        items = groups * ranges * (1 if owns_x else panels)
        # Each range reads all of W, which few pixels would not hide.
        work = priced("panels", terms(*cut)) + groups * max(live * ranges * 16 - product, 0)
        return work * waves(items, threads) / items + BARRIER_CYCLES * (threads > 1 and not owns_x)

    def best(threads: int) -> tuple[int, bool, bool]:
        return min(cuts(threads), key=functools.partial(cycles, threads))

    def sizes(threads: int) -> Sizes:
        ranges, *flags = best(threads)
        return (ranges,), (*flags,)

    if not any(cuts(2)):
        return
    whole = groups * columns * vectors.lanes * taps * depth
    items = groups * panels * ceil_div(targets, 24)
    shared_bytes = min(groups * sources * row_bytes, SHARED_BYTES)
    kept = whole * vectors.is_constant
    thread_bytes = min(sources * row_bytes, OWN_BYTES) + min(taps + 32, 96) * (12 << 10)
    few, many = terms(*best(2)), terms(*best(16))
    crowding = CROWDING * priced("panels", many) / priced("panels", few)
    yield Schedule(
        "panels",
        "panels",
        sizes,
        few,
        thread_bytes,
        items,
        shared_bytes,
        crowding=crowding,
        kept=kept,
    )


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
