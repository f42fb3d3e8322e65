"""Find the rule by which a number follows the sizes of arrays."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array

MOST_UNIT = 256
_JOINS = {"Sub": operator.sub, "Add": operator.add, "Mul": operator.mul}  # by their names in ONNX


class Formula(NamedTuple):
    """``slope * u + offset + steps * ((u + shift) // unit)``, where u is one size, or two
    joined."""

    sources: tuple[int, ...]
    join: str
    slope: int
    offset: int
    steps: int = 0
    shift: int = 0
    unit: int = 1


def line(x: Array, y: Array) -> tuple[int, int] | None:
    """The whole slope and offset that take x to y."""
    low, high = x.argmin(), x.argmax()
    slope = int((y[high] - y[low]) // max(x[high] - x[low], 1))
    offset = int(y[low] - slope * x[low])
    return (slope, offset) if np.array_equal(slope * x + offset, y) else None


def fitted(sizes: Sequence[Array], values: Array) -> Formula | None:
    """The simplest that gives every one of the values."""
    for rounds, count in (False, 1), (False, 2), (True, 1), (True, 2):
        for sources, join, u in _arguments(sizes, count):
            if found := line(u, values):
                return Formula(sources, join, *found)
            if rounds and (rule := _rounding(u, values)):
                return Formula(sources, join, *rule)
    return None


def _arguments(sizes: Sequence[Array], count: int) -> Iterator[tuple[tuple[int, ...], str, Array]]:
    if count == 1:
        yield from (((i,), "", each) for i, each in enumerate(sizes))
        return
    for join, (i, j) in itertools.product(_JOINS, itertools.permutations(range(len(sizes)), 2)):
        if join == "Sub" or i < j:
            yield (i, j), join, _JOINS[join](sizes[i], sizes[j])


def _rounding(u: Array, values: Array) -> tuple[int, ...] | None:
    """A quotient, a multiple or a remainder. ONNX rounds toward zero, so u must not be negative."""
    points, first, back = np.unique(u, return_index=True, return_inverse=True)
    if points[0] < 0 or not np.array_equal(values[first][back], values):
        return None
    for unit in range(2, min(MOST_UNIT, points[-1]) + 1):
        for shift, slope in itertools.product(dict.fromkeys([0, unit - 1, unit // 2]), (0, -1, 1)):
            if found := line((points + shift) // unit, values[first] - slope * points):
                return slope, found[1], found[0], shift, unit
    return None
