"""Place arrays in one block of memory. Those that are never alive together may overlap."""

from collections.abc import Iterable, Sequence

from chainer_deconv.core.integers import ceil_div

_UNIT = 512  # bytes, as in CuPy's pool
_NEARLY = 15 / 16


def lay_out(sizes: dict[int, int], uses: Sequence[Iterable[int]]) -> tuple[dict[int, int], int]:
    """Each array's offset, and the block's size. `uses` lists the arrays of each launch.

    The largest array comes first, and each takes the lowest gap that is free for its whole life.
    Arrays of nearly one size count as equal, and come in the order of time, which leaves no gaps.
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
    offsets, placed = dict.fromkeys(sizes, 0), list[tuple[int, int, int, int]]()
    for number in sorted(rooms, key=lambda each: (-rooms[each], first[each], each)):
        size, born, dead, offset = rooms[number], first[number], last[number], 0
        for start, stop in sorted([p[:2] for p in placed if p[2] <= dead and born <= p[3]]):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        offsets[number] = offset
        placed.append((offset, offset + size, born, dead))
    return offsets, max([each[1] for each in placed], default=0)
