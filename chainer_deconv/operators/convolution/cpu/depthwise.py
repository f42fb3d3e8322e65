"""Schedule the depthwise method of depthwise.hpp."""

import math
from collections.abc import Iterator

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.operators.convolution.cpu.schedule import (
    ITEMS,
    PARTIAL_SUM_BYTES,
    Schedule,
    Vectors,
)
from chainer_deconv.operators.convolution.geometry import Geometry, Pass

MAP_BYTES = 512 << 10  # of both maps, for one vector of groups
MOST_TAPS = 128  # They are summed in one chain.
LONGEST_CHAIN = 1 << 15  # of a filter gradient's terms


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    coarse, fine = math.prod(geometry.coarse_size), math.prod(geometry.fine_size)
    padded = math.prod(max(axis.reach, axis.pad + axis.fine) for axis in geometry.axes)
    thread_bytes = (coarse + padded + geometry.taps) * vectors.lanes * vectors.item_bytes
    is_depthwise = geometry.coarse_channels == geometry.fine_channels == 1 < geometry.groups
    if not is_depthwise or thread_bytes > MAP_BYTES or geometry.taps > MOST_TAPS:
        return
    strips, weights = ceil_div(geometry.groups, vectors.lanes), geometry.groups * geometry.taps
    parts = max(ceil_div(2 * ITEMS, strips), ceil_div(geometry.batch * coarse, LONGEST_CHAIN))
    parts = min(parts, geometry.batch, 1 + PARTIAL_SUM_BYTES // (weights * vectors.item_bytes))
    maps, is_upward = strips * geometry.batch, which is Pass.DECONVOLUTION
    blocks = sum(ceil_div(pixels, vectors.lanes) for pixels in (coarse, fine))
    terms: dict[str, float] = {
        "scatter" if is_upward else "product": maps * coarse * geometry.taps,
        "move": maps * blocks * vectors.lanes,
        "staged_move": geometry.batch * (coarse + fine) * (geometry.groups % vectors.lanes > 0),
        "zero": padded * (maps if is_upward else 2),
        "map": maps,
        "listed_pixel": coarse + fine,
    }
    name, sizes = "depthwise", ((parts,),)
    yield Schedule(name, name, lambda threads: sizes, terms, thread_bytes, strips * parts)
