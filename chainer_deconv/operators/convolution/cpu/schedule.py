"""What the methods' planners share."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div, even
from chainer_deconv.devices.cpu.native import CYCLES_PER_THREAD, Level
from chainer_deconv.operators.convolution.cpu.costs import COSTS

Sizes = tuple[tuple[int, ...], ...]  # as methods.cpp reads them

WORKSPACE_BYTES = 60 << 20  # Fewer threads run if they would need more.
ITEMS = 64  # Enough pieces of work for many threads. Results must not depend on their number.
OWN_CACHE_BYTES = 2 << 20  # A thread with more workspace competes for the cache that all share.
PARTIAL_SUM_BYTES = 12 << 20  # for the copies of a filter gradient that threads add to


class Vectors(NamedTuple):
    """The processor, as planning sees it for one type of number."""

    item_bytes: int
    lanes: int
    panel: int  # columns of a register tile
    is_constant: bool = False  # whether what is derived from W lasts from call to call
    room: int = WORKSPACE_BYTES  # that a rewrite's copies leave

    @staticmethod
    def of(level: Level, item_bytes: int, is_constant: bool = False) -> "Vectors":
        """The panel is as in arithmetic.inc."""
        lanes = level.vector_bytes // item_bytes
        return Vectors(item_bytes, lanes, (level.registers - 1) // 7 * lanes, is_constant)


class Schedule(NamedTuple):
    """A method, with the sizes into which it cuts a pass."""

    name: str
    method: str
    sizes: Callable[[int], Sizes]  # for a number of threads, which never changes a sum's order
    terms: dict[str, float]  # the units of work that costs.py prices
    thread_bytes: int  # of workspace for each thread
    items: int  # that threads can share
    shared_bytes: int = PARTIAL_SUM_BYTES  # of workspace for all
    reals: tuple[float, ...] = ()
    known_cycles: float = 0
    crowding: float = 1  # on many cores, by which it waits for the cache that they share
    kept: int = 0  # numbers that it derives from a constant W
    shrunk_threads: int = 0  # that the room holds, since `sizes` gives them smaller pieces

    def settled(self) -> "Schedule":
        """One that is quick to use again and again."""
        return self._replace(sizes=functools.cache(self.sizes), known_cycles=self.cycles, terms={})

    @property
    def cycles(self) -> float:
        """An estimate for one core."""
        return self.known_cycles or priced(self.method, self.terms)

    @property
    def rank(self) -> float:
        """A mean of the times on 2 and 16 cores, since the choice must not follow the machine's."""
        few, many = (ceil_div(self.items, cores) * cores / self.items for cores in (2, 16))
        many *= max(self.thread_bytes / OWN_CACHE_BYTES, 1) * self.crowding
        # The Python around a copy takes as long on any number of cores.
        serial = COSTS[self.method]["copy_call"] * self.terms.get("copy_call", 0) / self.cycles
        few, many = few + serial, many + 15 * serial
        useful = max(self.cycles / CYCLES_PER_THREAD, 1)
        return float(self.cycles * min(few, useful) ** 0.6 * min(many, useful) ** 0.4)


def priced(method: str, terms: dict[str, float]) -> float:
    costs = COSTS[method]
    return sum(costs[term] * count for term, count in terms.items())


def waves(items: int, threads: int) -> float:
    """The time for equal items, in that of one. Cores differ in speed, so some finish late."""
    return ceil_div(items, threads) + 0.5 * (1 - 1 / threads)


def fit_box(
    sizes: Sequence[int], halos: Sequence[int], cut_costs: Sequence[float], room: int
) -> list[int]:
    """Cut a box, whose first axis is the batch, until it fits in `room` with its halos."""
    box = list(sizes)

    def volume() -> int:
        return math.prod(size + halo for size, halo in zip(box, halos, strict=True))

    while volume() > room and max(box) > 1:
        axis = 0 if box[0] > 1 else max(range(len(box)), key=lambda i: (box[i] - 1) / cut_costs[i])
        fitting = room * (box[axis] + halos[axis]) // volume() - halos[axis]
        box[axis] = max(fitting, 1 if axis == 0 else box[axis] * 2 // 3, 1)
    return [even(size, most) for size, most in zip(sizes, box, strict=True)]
