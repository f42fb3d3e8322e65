"""Place arrays in one block of memory. Those that are never alive together may overlap."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div

ARENA = -1
_UNIT = 512  # bytes, as in CuPy's pool
_NEARLY = 15 / 16


class Place(NamedTuple):
    block: int  # the arena, or the number of a result
    offset: int


def lay_out(
    sizes: dict[int, int], uses: Sequence[Iterable[int]], results: dict[int, int], least: float
) -> tuple[dict[int, Place], int]:
    """Each array's place, and the arena's size. `uses` lists the arrays of each launch. Until its
    first launch, each of the `results` lends its memory to arrays of at least `least` bytes.

    The largest array comes first, and each takes the lowest gap that is free for its whole life.
    Arrays of nearly one size count as equal, and come from the last back, which leaves no gaps.
    """
    first, last = dict[int, int](), dict[int, int]()
    for time, numbers in enumerate(uses):
        for number in numbers:
            first.setdefault(number, time)
            last[number] = time
    rooms, room = dict[int, int](), 0
    for number in sorted(sizes.keys() & first.keys(), key=lambda each: -sizes[each]):
        size = ceil_div(sizes[number], _UNIT) * _UNIT
        rooms[number] = room = room if room * _NEARLY <= size <= room else size
    places = dict.fromkeys(sizes, Place(ARENA, 0))
    placed = {block: list[tuple[int, int, int, int]]() for block in (*results, ARENA)}
    for number in sorted(rooms, key=lambda each: (-rooms[each], -last[each], each)):
        size, born, dead = rooms[number], first[number], last[number]
        for block, taken in placed.items():
            offset = _lowest_gap(size, [p[:2] for p in taken if p[2] <= dead and born <= p[3]])
            if block == ARENA or (
                dead < first.get(block, 0) and least <= sizes[number] <= results[block] - offset
            ):
                places[number] = Place(block, offset)
                taken.append((offset, offset + size, born, dead))
                break
    return places, max([each[1] for each in placed[ARENA]], default=0)


def _lowest_gap(size: int, spans: list[tuple[int, int]]) -> int:
    offset = 0
    for start, stop in sorted(spans):
        if offset + size <= start:
            break
        offset = max(offset, stop)
    return offset
