"""What a tile reads and writes, and what a way of tiling must tell."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.operations.base import Box, Spec

HALO = "If it is local, give halo=, the input pixels that a tile needs on each side"
APPROXIMATE = "For a blend of tiles instead, give approximate=True and halo="

_LITTLE = 0.75  # of the input, that one tile reads


class Part(NamedTuple):
    """One result of one tile."""

    write: Box  # of the whole result
    own: Box  # the part of that which it would have without blending
    shared: Shape = ()  # on each axis, the first pixels that it shares with the tile before


class Tile(NamedTuple):
    read: Box
    parts: tuple[Part | None, ...]  # for each result; a smaller one may end before the last tile
    detail: Any = None  # for the job itself


class Job(Protocol):
    """It passes over the input once for each level of sums, and once more for the results."""

    results: list[Spec]
    structure: Any
    levels: int

    def tiles(self, level: int) -> Iterator[Tile]: ...

    def compute(self, level: int, tile: Tile, x: Array, sums: Sequence[Array]) -> Sequence[Array]:
        """An array for each part that is not None. `sums` are those of all earlier levels."""

    def total(self, level: int, found: Iterator[tuple[Tile, Sequence[Array]]]) -> list[Array]: ...


def worth_cutting(shape: Shape, tile: Shape, reads: dict[int, int]) -> list[int]:
    """Of the axes on which a tile reads so many pixels. It warns if they are most of the input."""
    share = 1.0
    for axis, size in reads.items():
        share *= size / shape[axis]
    if share > _LITTLE and any(size > 2 * tile[axis - 2] for axis, size in reads.items()):
        warnings.warn(
            f"tiling saves little or nothing: with its overlap, a tile of {tile} reads "
            f"{tuple(reads.values())} pixels, {share:.0%} of the input",
            RuntimeWarning,
            stacklevel=5,
        )
    return [axis for axis, size in reads.items() if size < shape[axis]]
