"""Plan the direct method of src/direct.hpp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chainer_deconv.backends.native.blocking import (
    PARTIAL_SUM_BYTES,
    Blueprint,
    Vectors,
    even,
    fit_box,
)
from chainer_deconv.geometry import Axis, Geometry, Pass
from chainer_deconv.phases import ceil_div

CACHE_BYTES = 320 << 10  # for one thread's planes: well within a second-level cache
ITEMS = 64  # Enough pieces of work for many threads. Results must not depend on their number.


class _Planes(NamedTuple):
    """One axis, as src/planes.hpp cuts it."""

    cells: int
    halo: int
    source: int
    target: int
    unfolded: bool


def blueprints(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Blueprint]:
    """With halos, and, where those would waste much of each vector, with fewer of them."""
    upward, last = which is Pass.DECONVOLUTION, len(geometry.axes) - 1
    axes = [_Planes(geometry.batch, 0, 1, 1, False)]
    for index, axis in enumerate(geometry.axes):
        planes = _planes(axis, upward, unfolded=False)
        is_vast = axis.dilate > 1 and 2 * planes.halo > min(
            planes.cells, 256 if index == last else 16
        )
        axes.append(_planes(axis, upward, is_vast))
    yield _blueprint("direct", which, geometry, vectors, axes)
    for index in range(last, max(last - 2, -1), -1):
        if 5 * axes[index + 1].halo < axes[index + 1].cells or geometry.taps > 512:
            return
        axes[index + 1] = _planes(geometry.axes[index], upward, unfolded=True)
        yield _blueprint(f"direct, unfolded from axis {index}", which, geometry, vectors, axes)


def _blueprint(
    name: str, which: Pass, geometry: Geometry, vectors: Vectors, axes: Sequence[_Planes]
) -> Blueprint:
    upward = which is Pass.DECONVOLUTION
    cells, halos, source_counts, target_counts, unfolded = zip(*axes, strict=True)
    source_planes, target_planes = math.prod(source_counts), math.prod(target_counts)
    sources, targets = geometry.fine_channels, geometry.coarse_channels
    if upward:
        sources, targets = targets, sources

    # How many planes of each side are in the cache at a time, and so how large a plane is.
    cache = CACHE_BYTES // vectors.item_bytes
    # Phases with the same offsets share a register tile, whose six rows the channels should fill.
    alike = math.prod(math.gcd(a.kernel, a.stride) for a in geometry.axes) if upward else 1
    unit = 1 if alike > 12 else 6 // math.gcd(6, alike)
    if which is Pass.FILTER_GRADIENT:
        source_chunk, target_chunk = even(sources, 128 // source_planes), even(targets, 64, 4)
    elif sources * source_planes <= 128:  # packed once for all the target's channels
        source_chunk, target_chunk = sources, even(targets, 24 // target_planes, unit)
    else:
        target_chunk = even(targets, 192 // target_planes, unit)
        source_chunk = even(sources, (16 if targets * target_planes <= 24 else 64) // source_planes)
    target_chunk = min(target_chunk, targets)
    held = source_chunk * source_planes + target_chunk * target_planes
    room = cache // held
    chunks = geometry.groups * ceil_div(targets, target_chunk)
    whole = math.prod(size + halo for size, halo in zip(cells, halos, strict=True))
    longest = 1024 if which is Pass.FILTER_GRADIENT and targets > 1 else 4608
    room = min(room, longest, max(whole * chunks // (ITEMS // 4), 512))
    room = max(room, min(math.prod(2 * halo + 1 for halo in halos), 4 * room), 64)
    # Long rows are cheap to move, and a cut repeats the halo.
    reluctance = [halo + 0.25 for halo in halos[:-1]] + [4 * halos[-1] + 12]
    box = fit_box(cells, halos, reluctance, room)

    boxes = math.prod(map(ceil_div, cells, box))
    weights = math.prod(geometry.shape(Pass.FILTER_GRADIENT))
    parts = ceil_div(ITEMS, chunks * ceil_div(sources, source_chunk))
    parts = min(parts, 1 + PARTIAL_SUM_BYTES // (weights * vectors.item_bytes))

    length, plane = 1, 1
    for size, halo in zip(reversed(box), reversed(halos), strict=True):
        length, plane = length + (size - 1) * plane, plane * (size + halo)
    length = ceil_div(length, vectors.lanes)
    repacked = which is Pass.FILTER_GRADIENT or source_chunk < sources
    moved = sources * source_planes * plane * (ceil_div(targets, target_chunk) if repacked else 1)
    moved += targets * target_planes * math.prod(box)
    ways = 1 if unfolded[-1] else max(source_counts[-1], target_counts[-1])
    move_cycles = (0.35 if ways in (1, 2, 4, 8) else 1.2) + 20 / (box[-1] * ways)
    if box[-1] <= vectors.lanes - (ways == 1):
        move_cycles = 2.5
    cycles = boxes * geometry.groups * moved * move_cycles
    cycles += boxes * weights * (0.56 * length + (3 if which is Pass.FILTER_GRADIENT else 0.3))
    cycles += weights * (2.5 if upward else 0.5)
    plan = (tuple(box), unfolded, (source_chunk, target_chunk, parts))
    return Blueprint(name, "direct", plan, cycles, held * (plane + 32) * vectors.item_bytes)


def _planes(axis: Axis, upward: bool, unfolded: bool) -> _Planes:
    stride = axis.stride
    cells = (axis.fine - 1 + axis.pad) // stride + 1 - axis.pad // stride if upward else axis.coarse
    halo = (axis.span - 1) // stride
    phases = min(axis.kernel, stride // math.gcd(stride, axis.dilate))
    source, target = (1, phases) if upward else (phases, 1)
    if unfolded:
        return _Planes(
            cells, 0, min(axis.kernel, halo + 1) if upward else axis.kernel, target, True
        )
    return _Planes(cells, halo, source, target, False)
