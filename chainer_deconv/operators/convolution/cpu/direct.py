"""Schedule the direct method of direct.hpp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div, even
from chainer_deconv.operators.convolution.cpu.schedule import (
    ITEMS,
    PARTIAL_SUM_BYTES,
    Schedule,
    Sizes,
    Vectors,
    fit_box,
)
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass, Role

CACHE_BYTES = 320 << 10  # for one thread's planes: well within a second-level cache
PACKING_CYCLES, WEIGHT_CYCLES, BOX_CYCLES = 0.5, 0.25, 4000  # with the wait for a shared cache
MOST_FOOTPRINT = 1 << 18  # elements under one window, which must fit a plane


class _Planes(NamedTuple):
    """One axis, as planes.hpp cuts it."""

    pixels: int
    halo: int
    source: int
    target: int
    unfolded: bool


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    """With halos, and, where those would waste much of each vector, with fewer of them."""
    upward, last = which is Pass.DECONVOLUTION, len(geometry.axes) - 1
    axes = [_Planes(geometry.batch, 0, 1, 1, False)]
    for index, axis in enumerate(geometry.axes):
        planes = _planes(axis, upward, unfolded=False)
        is_vast = axis.dilate > 1 and 2 * planes.halo > min(
            planes.pixels, 256 if index == last else 16
        )
        axes.append(_planes(axis, upward, is_vast))
    if math.prod((planes.halo + 1) * planes.source for planes in axes) > MOST_FOOTPRINT:
        return
    yield _schedule("direct", which, geometry, vectors, axes)
    for index in range(last, max(last - 2, -1), -1):
        if 5 * axes[index + 1].halo < axes[index + 1].pixels or geometry.taps > 512:
            return
        axes[index + 1] = _planes(geometry.axes[index], upward, unfolded=True)
        yield _schedule(f"direct, unfolded from axis {index}", which, geometry, vectors, axes)


def _schedule(
    name: str, which: Pass, geometry: Geometry, vectors: Vectors, axes: Sequence[_Planes]
) -> Schedule:
    upward, is_gradient = which is Pass.DECONVOLUTION, which is Pass.FILTER_GRADIENT
    pixels, halos, source_counts, target_counts, unfolded = zip(*axes, strict=True)
    source_planes, target_planes = math.prod(source_counts), math.prod(target_counts)
    sources, targets = geometry.fine_channels, geometry.coarse_channels
    if upward:
        sources, targets = targets, sources

    # Phases with the same offsets share a register tile, whose six rows the channels should fill.
    alike = math.prod(math.gcd(a.kernel, a.stride) for a in geometry.axes) if upward else 1
    unit = 1 if alike > 12 else 6 // math.gcd(6, alike)
    if is_gradient:
        source_chunk, target_chunk = even(sources, 128 // source_planes), even(targets, 64, 4)
    elif sources * source_planes <= 128:  # packed once for all the target's channels
        # Short sums wait for the stores, and many channels at once would evict each other's lines.
        rows = 6 if sources * geometry.taps <= 32 * target_planes else 24
        source_chunk, target_chunk = sources, even(targets, rows // target_planes, unit)
    else:
        target_chunk = even(targets, 192 // target_planes, unit)
        source_chunk = even(sources, (16 if targets * target_planes <= 24 else 64) // source_planes)
    target_chunk = min(target_chunk, targets)
    chunks = ceil_div(targets, target_chunk)
    packings = chunks if is_gradient or source_chunk < sources else 1
    weights = math.prod(geometry.shape(Role.W))
    ways = 1 if unfolded[-1] else max(source_counts[-1], target_counts[-1])

    skips = ways < geometry.axes[-1].stride

    def footprint(box: Sequence[int]) -> int:
        length, plane = _flat_sizes(box, halos)
        items = source_chunk * source_planes * (plane + 32)
        return (items + target_chunk * target_planes * (length + 32)) * vectors.item_bytes

    units = geometry.groups * chunks * (ceil_div(sources, source_chunk) if is_gradient else 1)
    parts = ceil_div(ITEMS, units)
    parts = min(parts, 1 + PARTIAL_SUM_BYTES // (weights * vectors.item_bytes))

    def shared(whole: Sequence[int], threads: int) -> Sequence[int]:
        """Threads that share a box each pack it, so smaller ones may be quicker. No sum changes."""

        def cycles(box: Sequence[int]) -> float:
            (length, plane), count = _flat_sizes(box, halos), math.prod(map(ceil_div, pixels, box))
            own = ceil_div(count * units, threads)
            packed = ceil_div(own * packings, chunks) + (packings < chunks and own % chunks > 0)
            unit_weights = weights / units * (ceil_div(length, vectors.lanes) / 2 + WEIGHT_CYCLES)
            return own * unit_weights + packed * (
                sources * source_planes * plane * PACKING_CYCLES + BOX_CYCLES
            )

        rooms = [_flat_sizes(whole, halos)[1] * share // 16 for share in (12, 8, 6, 4, 3, 2, 1)]
        return min(
            [whole, *[fit_box(pixels, halos, cut_costs, max(n, 64)) for n in rooms]], key=cycles
        )

    def schedule(box: Sequence[int]) -> Schedule:
        length, plane = _flat_sizes(box, halos)
        boxes, length = math.prod(map(ceil_div, pixels, box)), ceil_div(length, vectors.lanes)
        planes = sources * source_planes * packings + targets * target_planes
        moved = sources * source_planes * packings * plane + targets * target_planes * math.prod(
            box
        )
        runs, moved = moved / (box[-1] * ways), moved * geometry.groups
        rows = min(targets * alike, 4 if is_gradient else 6)
        terms: dict[str, float] = {
            "dot" if is_gradient else "product": weights * length,
            "narrow": weights * length * (1 / rows + 1 / min(length, 2) - 1 / 6 - 1 / 2),
            "lane_sum" if is_gradient else "tile": weights,
            "result": geometry.groups
            * targets
            * target_planes
            * length
            * ceil_div(sources, source_chunk),
            "plane": geometry.groups * planes,
            "listed_run": (source_planes * plane + target_planes * math.prod(box)) / box[-1],
            "box": 1,
        }
        if (ways in (1, 2, 4) or (ways == 8 and box[-1] > vectors.lanes)) and not skips:
            is_in_place = target_planes == 1 and not is_gradient
            terms["vector_move"] = moved - is_in_place * geometry.groups * targets * math.prod(box)
            terms["run"] = runs * geometry.groups
            terms["plane_vector"] = geometry.groups * planes * ceil_div(plane, vectors.lanes)
        elif box[-1] <= vectors.lanes - (ways == 1):
            terms["short_move"] = moved
            terms["listed_pixel"] = terms["listed_run"] * box[-1]
        else:
            terms["scalar_move"], terms["scalar_run"] = moved, runs * geometry.groups
        # Samples and channels that lie far apart, with few pixels each, miss the cache.
        terms["far_move"] = moved * (box[0] > 16 and math.prod(box[1:]) < 4 and sources > 32)
        cut = max(i for i, size in enumerate(box) if not i or size < pixels[i])
        terms["span"] = moved / (math.prod(box[max(cut, 1) :]) * ways)  # of unbroken memory
        # Boxes that meet no edge share their lists.
        kinds = math.prod(min(ceil_div(*each), 3) for each in zip(pixels, box, strict=True))
        terms = {name: n * (kinds if "listed" in name else boxes) for name, n in terms.items()}
        terms |= {"packed_weight" if upward else "weight": weights, "tap": geometry.taps}
        if upward and target_planes < math.prod(axis.stride for axis in geometry.axes):
            terms["gap"] = math.prod(geometry.shape(Role.FINE))
            terms["gap_channel"] = geometry.batch * geometry.groups * targets

        def sizes(threads: int) -> Sizes:
            own = (
                box if is_gradient or threads == 1 or boxes > 8 * threads else shared(box, threads)
            )
            return tuple(own), unfolded, (source_chunk, target_chunk, parts)

        # For many threads, `shared` makes smaller boxes.
        items = units * (min(parts, boxes) if is_gradient else boxes * ceil_div(length, 24))
        return Schedule(name, "direct", sizes, terms, footprint(box), items)

    # A plane is as large as the cache allows, while that leaves enough pieces of work.
    room = CACHE_BYTES // vectors.item_bytes // (1 if any(halos[:-1]) or is_gradient else 2)
    room //= source_chunk * source_planes + target_chunk * target_planes
    shared_out = _flat_sizes(pixels, halos)[1] * geometry.groups * chunks // (ITEMS // 4)
    room = min(room, 1024 if is_gradient and targets > 1 else 4608, max(shared_out, 512))
    room = max(room, min(math.prod(2 * halo + 1 for halo in halos), 4 * room), 64)
    # Long rows are cheap to move, and a cut repeats the halo.
    cut_costs = [halo + 0.25 for halo in halos[:-1]] + [4 * halos[-1] + 12]
    box = fit_box(pixels, halos, cut_costs, room)
    if sum(map(bool, halos)) > 2:
        # Vectors run through the halos of all but the outermost axis, so a slab wastes fewer.
        slab = list(pixels)
        for axis in range(len(slab) - 2):
            while slab[axis] > 1 and (
                footprint(slab) > CACHE_BYTES or _flat_sizes(slab, halos)[0] > room
            ):
                slab[axis] = ceil_div(slab[axis], 2)
        if footprint(slab) <= CACHE_BYTES:
            return min(schedule(box), schedule(slab), key=lambda each: each.cycles)
    return schedule(box)


def _flat_sizes(box: Sequence[int], halos: Sequence[int]) -> tuple[int, int]:
    """From a box's first pixel to its last, and the whole of it with its halos."""
    length, plane = 1, 1
    for size, halo in zip(reversed(box), reversed(halos), strict=True):
        length, plane = length + (size - 1) * plane, plane * (size + halo)
    return length, plane


def _planes(axis: Axis, upward: bool, unfolded: bool) -> _Planes:
    stride = axis.stride
    pixels = (
        (axis.fine - 1 + axis.pad) // stride + 1 - axis.pad // stride if upward else axis.coarse
    )
    halo = (axis.span - 1) // stride
    phases = min(axis.kernel, stride // math.gcd(stride, axis.dilate))
    source, target = (1, phases) if upward else (phases, 1)
    if unfolded:
        return _Planes(
            pixels, 0, min(axis.kernel, halo + 1) if upward else axis.kernel, target, True
        )
    return _Planes(pixels, halo, source, target, False)
