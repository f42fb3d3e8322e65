"""Schedule the Winograd method of winograd.hpp."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.integers import ceil_div, even
from chainer_deconv.operators.convolution.cpu.schedule import (
    PARTIAL_SUM_BYTES,
    Schedule,
    Sizes,
    Vectors,
    fit_box,
)
from chainer_deconv.operators.convolution.cpu.transforms import transforms
from chainer_deconv.operators.convolution.geometry import Geometry, Pass

MOST_POINTS = 8  # on one axis
MOST_ERROR_GROWTH = 6.1  # keeps float32's relative error under 1e-5
MOST_ERROR = 1e-5  # of an output, over its window's peak times the sum of the |W| that feed it
# Over the tile's peak times W's scale (windows.hpp) times the growth. With it, the worst error
# seen, on equal channels whose pixels have random scales, is under MOST_ERROR.
ERROR = 3.5e-7
BOX_BYTES = 6 << 20  # for the spectra of one box
OWN_BOX_BYTES = 2 << 20  # if one thread keeps them all
ROUND_BYTES = 20 << 20  # for all that are kept at a time
KEPT_BYTES = 12 << 20  # for the spectra of W, if several boxes need them
LASTING_BYTES = 40 << 20  # for those of a constant W
PANEL_ROWS, GRADIENT_ROWS = 64, 48  # of W, that are transformed together
TILES = 64  # in a box: enough to pay for transforming W
CROWDING = 1.4  # unless each core can hold all of W's spectra
LEAST_TILES = 8  # in a box that is cut for many threads
# Of a number that one core hands to another, over one of W's that all of them read. Unless W is
# constant, its spectra are handed over too.
EXCHANGE_COST = {True: 8, False: 2}


class _Line(NamedTuple):
    """One axis, in pixels of the stride phases."""

    pixels: int
    taps: int
    overlap: int  # between a deconvolution's boxes


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    """One for each sensible size of tile."""
    lines = [_Line(geometry.batch, 1, 0)]
    for axis in geometry.axes:
        taps = ceil_div(axis.kernel, axis.stride)
        if axis.dilate > 1 or axis.stride > axis.kernel or taps > MOST_POINTS:
            return
        if which is Pass.DECONVOLUTION:
            pixels = max(axis.coarse, ceil_div(axis.fine + axis.pad, axis.stride) - (taps - 1))
            lines.append(_Line(pixels, taps, taps - 1))
        else:
            lines.append(_Line(axis.coarse, taps, 0))
    # Two large tiles would lose too many digits, but one beside smaller ones need not.
    inner = next((line for line in reversed(lines) if line.taps > 1), None)
    sizes = [
        tuple(_best_tile(line, last if line is inner else other) for line in lines)
        for other, last in ((1, 1), (4, 4), (5, 5), (6, 6), (1, MOST_POINTS))
    ]
    for tiles in dict.fromkeys(sizes):
        found = [transforms(tile, line.taps) for tile, line in zip(tiles, lines, strict=True)]
        if math.prod(each.error_growth for each in found) <= MOST_ERROR_GROWTH:
            growth = math.prod(each.worst_growths[which is Pass.DECONVOLUTION] for each in found)
            matrices = np.concatenate([each.values for each in found]).tolist()
            reals = MOST_ERROR / (ERROR * growth), *matrices
            yield from _schedule(which, geometry, vectors, lines, tiles, reals)


def _best_tile(line: _Line, most_points: int) -> int:
    tiles = range(1, max(most_points - line.taps + 1, 1) + 1) if line.taps > 1 else [1]
    return min(tiles, key=lambda tile: ceil_div(line.pixels, tile) * (tile + line.taps - 1))


def _schedule(
    which: Pass,
    geometry: Geometry,
    vectors: Vectors,
    lines: Sequence[_Line],
    tiles: tuple[int, ...],
    reals: tuple[float, ...],
) -> Iterator[Schedule]:
    lanes, is_gradient = vectors.lanes, which is Pass.FILTER_GRADIENT
    phases = math.prod(axis.stride for axis in geometry.axes)
    points = math.prod(tile + line.taps - 1 for tile, line in zip(tiles, lines, strict=True))
    taps = math.prod(line.taps for line in lines)

    coarse_strip = _strip(geometry.coarse_channels, 1, vectors)
    fine_strip = _strip(geometry.fine_channels, phases, vectors)
    coarse = (ceil_div(geometry.coarse_channels, coarse_strip), coarse_strip)
    fine = (ceil_div(geometry.fine_channels, fine_strip), fine_strip * phases)
    (down_strips, down_width), (across_strips, across_width) = (
        (fine, coarse) if which is Pass.CONVOLUTION else (coarse, fine)
    )
    per_block = even(down_strips, (GRADIENT_ROWS if is_gradient else PANEL_ROWS) // down_width)
    down, across = down_strips * down_width, across_strips * across_width

    kept = down + (across if is_gradient else across_width) + 2 * max(down_width, across_width)
    tile_bytes = points * kept * vectors.item_bytes
    room = min(TILES, BOX_BYTES // tile_bytes)
    copy_bytes = geometry.groups * down * across * taps * vectors.item_bytes
    copies = min(PARTIAL_SUM_BYTES // copy_bytes, 32) if is_gradient else 0
    if copies >= 16 and OWN_BOX_BYTES // tile_bytes >= TILES // 2:
        room = min(room, OWN_BOX_BYTES // tile_bytes)
    counts = [ceil_div(line.pixels, tile) for tile, line in zip(tiles, lines, strict=True)]
    cut_costs = [line.taps / tile for tile, line in zip(tiles, lines, strict=True)]
    for axis in (-1, -2) if lines[-1].taps == 1 and len(lines) > 2 else (-1,):
        cut_costs[axis] *= 8  # Long rows are cheap to move. Phases of a dilation are part of a row.
    box = fit_box(counts, [0] * len(lines), cut_costs, max(room, 1))
    boxes, total_tiles = 1, 1
    for axis, (tile, line) in enumerate(zip(tiles, lines, strict=True)):
        box[axis], pieces, all_tiles = _with_overlap(line, tile, box[axis])
        boxes, total_tiles = boxes * pieces, total_tiles * all_tiles
    box_bytes = math.prod(box) * tile_bytes
    if box_bytes > 2 * BOX_BYTES or taps * per_block * down_width * across_width > 1 << 19:
        return
    lane_bytes = box_bytes // kept
    held_bytes = lane_bytes * (down + across * is_gradient)  # for each box of a round
    per_round, parts = ROUND_BYTES // held_bytes, 1
    levels = 256 if is_gradient else 64  # lanes, for the stages of a panel's transform
    panel_bytes = taps * per_block * down_width * (across_width + levels) * vectors.item_bytes
    thread_bytes = panel_bytes + lane_bytes * (
        2 * max(down_width, across_width) + across_width * (not is_gradient)
    )
    shared_bytes = min(per_round, boxes * geometry.groups) * held_bytes
    if is_gradient:
        per_round = even(boxes, min(per_round, 4))
        shared_bytes = per_round * held_bytes
        if min(boxes, copies) >= 8 and boxes >= 16 and box_bytes <= OWN_BOX_BYTES:
            per_round, parts, shared_bytes = 1 + (boxes >= 2 * copies), copies, copies * copy_bytes
            thread_bytes += per_round * held_bytes

    passes_over_W = ceil_div(boxes, per_round) if is_gradient else boxes
    W_bytes = geometry.groups * down * across * points * vectors.item_bytes
    keeps_W = not is_gradient and boxes >= 4 and W_bytes <= KEPT_BYTES
    if lasts := vectors.is_constant and W_bytes <= LASTING_BYTES:
        keeps_W, passes_over_W = True, 0
    elif keeps_W:
        passes_over_W, shared_bytes = 1, shared_bytes + W_bytes
    transformed = sum(tile > 1 for tile in tiles)
    spectra, panels = points * total_tiles * (down + across), passes_over_W * down * across
    terms: dict[str, float] = {
        "product": points * total_tiles * down * across / lanes,
        "gradient_spectrum" if is_gradient else "spectrum": spectra,
        "transform": spectra * (transformed + 1) / lanes,
        "weight": panels * taps,
        "weight_transform": panels * points / lanes * bool(transformed),
        "weight_point": panels * points / lanes,
        "kept_point": keeps_W * boxes * down * across * points / lanes,
        "strip": boxes * (down_strips + across_strips),
        "guard": 0 if is_gradient or lasts else down * across * taps,
        "waiting": lasts * down * across * points * (boxes if W_bytes > KEPT_BYTES else 1),
    }
    terms = {name: count * geometry.groups for name, count in terms.items()}

    def smaller(share: int) -> list[int]:
        """In sixteenths of the box. Cuts that overlap would change the sums."""
        if any(line.overlap for line in lines):
            return [even(counts[0], max(box[0] * share // 16, 1)), *box[1:]]
        most = max(math.prod(box) * share // 16, 1)
        return fit_box(counts, [0] * len(lines), cut_costs, most) if share < 16 else box

    def count_of(own: list[int]) -> int:
        cuts = [math.prod(map(ceil_div, counts, each)) for each in (own, box)]
        return boxes * geometry.groups * cuts[0] // cuts[1]

    # A thread with boxes of its own reads all of W's spectra. Else it exchanges the boxes'.
    least = max(down * across / (down + across) / EXCHANGE_COST[lasts], LEAST_TILES)

    def owners(own: list[int]) -> int:
        """The most threads that can each keep such a box."""
        if is_gradient or W_bytes > KEPT_BYTES:
            return 0
        room = vectors.room - W_bytes * (not lasts)
        return room // (panel_bytes + math.prod(own) * tile_bytes)

    def for_threads(threads: int) -> tuple[list[int], bool]:
        """A box, and whether each thread completes its own."""
        units = count_of(box)
        if is_gradient or threads == 1:
            return box, False
        is_cramped = shared_bytes + threads * thread_bytes > vectors.room
        fits = (per_round >= threads and not is_cramped) or owners(box) >= threads
        if fits and (units % threads == 0 or units > 4 * threads):
            return box, owners(box) >= threads
        found = [*map(smaller, range(16, 0, -1))]
        fitting = [own for own in found if owners(own) >= threads]
        if fitting and total_tiles * geometry.groups >= least * threads:
            best = min(
                fitting,
                key=lambda own: ceil_div(count_of(own), threads) * (math.prod(own) + least / 2),
            )
            is_large = math.prod(best) >= min(least, math.prod(box)) / 2
            if is_cramped or (is_large and count_of(best) > threads * 3 // 4):
                return best, True
        enough = [own for own in found if count_of(own) * across_strips <= threads // 2]
        pieces = threads * lanes // min(down, across)  # that give each thread one to transform
        return min(enough or [box], key=lambda own: abs(count_of(own) - max(pieces, units))), False

    def sizes(threads: int) -> Sizes:
        strips, (own, owns) = [coarse_strip, fine_strip], for_threads(threads)
        if not is_gradient or parts > 1:
            # Without phases, narrow strips make the same rows, and more items to transform.
            side, block = int(which is Pass.CONVOLUTION), per_block
            while (
                not (is_gradient or (side and phases > 1) or strips[side] % (2 * lanes))
                and count_of(own) * down_strips * block // per_block < threads
            ):
                strips[side], block = strips[side] // 2, block * 2
            keeps = keeps_W or (owns and count_of(own) >= 4)
            return (
                tiles,
                tuple(own),
                (*strips, block, threads if owns else per_round, parts),
                (keeps,),
            )
        # Narrow strips make more items of a filter gradient, and do not change its sums.
        channels, block = (geometry.coarse_channels, geometry.fine_channels), per_block
        for side, least in (0, 2 * lanes), (1, 2 * lanes), (0, lanes):
            if (
                ceil_div(channels[0], strips[0] * block) * ceil_div(channels[1], strips[1])
                < threads
            ):
                strips[side], block = min(strips[side], least), 1
        return tiles, tuple(box), (*strips, block, per_round, parts), (False,)

    shrunk_threads = 0
    if not is_gradient and shared_bytes + 16 * thread_bytes > vectors.room:
        small = smaller(min(ceil_div(16 * ceil_div(LEAST_TILES * 3, 2), math.prod(box)), 16))
        shrunk_threads = min(owners(small), int(total_tiles * geometry.groups / least))

    items = geometry.groups * boxes * across_strips * 3  # Threads also share a strip's points.
    if is_gradient:
        items = ceil_div(down, lanes) * ceil_div(geometry.fine_channels, 2 * lanes)
        items = geometry.groups * parts if parts > 1 else items
    name = "winograd " + "x".join(map(str, tiles[1:]))
    crowding = 1 if W_bytes <= OWN_BOX_BYTES // 2 else CROWDING
    kept = lasts * W_bytes // vectors.item_bytes
    yield Schedule(
        name.strip(),
        "winograd",
        sizes,
        terms,
        thread_bytes,
        items,
        shared_bytes,
        reals,
        crowding=crowding,
        kept=kept,
        shrunk_threads=shrunk_threads,
    )


def _strip(channels: int, phases: int, vectors: Vectors) -> int:
    """Channels that, in all their phases, are about as wide as a panel of W and pad little."""
    lanes, width = vectors.lanes, max(vectors.panel, 128 // vectors.item_bytes)
    unit = lanes if phases % 2 == 0 or channels <= lanes else 2 * lanes
    usual = ceil_div(width, phases * unit) * unit
    choices = [even(channels, usual, unit), even(channels, usual * 3 // 2, unit)]
    return min(choices, key=lambda strip: ceil_div(channels, strip) * strip)


def _with_overlap(line: _Line, tile: int, most: int) -> tuple[int, int, int]:
    """On one axis: the tiles in a box, the boxes, and the tiles in all of them."""
    if most * tile >= line.pixels:
        return most, 1, most
    most = max(most, 2 * line.overlap // tile + 1)
    boxes = max(ceil_div(line.pixels - line.overlap, most * tile - line.overlap), 1)
    covered = line.pixels + (boxes - 1) * line.overlap
    return ceil_div(covered, boxes * tile), boxes, ceil_div(covered, tile)
