"""Rank candidates by time. The bench is passed in, so this runs and tests without a GPU."""

import collections
import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from chainer_deconv.core.errors import Refusal
from chainer_deconv.engine.operator import Candidate, Routine

MOST_TIMED_PER_BACKEND = 12
HOPELESS = 2.0  # times the best so far, after one run
TIMING_SECONDS = 0.01  # for each hopeful candidate
MOST_REPEATS = 20


class Timing(NamedTuple):
    backend: str
    name: str
    seconds: float  # infinite for a candidate that must not be used
    remark: str = ""


class Bench(Protocol):
    def check(self, routine: Routine) -> None:
        """Run a routine once, and raise Refusal if its result is wrong."""

    def time(self, routine: Routine, repeats: int) -> float:
        """The seconds that one run takes."""


def rank(offers: Iterable[tuple[str, Candidate]], bench: Bench) -> list[Timing]:
    """Time what the back ends offer. The fastest comes first."""
    timings = []
    timed: collections.Counter[str] = collections.Counter()
    best = math.inf
    for backend, candidate in offers:
        if timed[backend] >= MOST_TIMED_PER_BACKEND:
            continue
        try:
            routine = candidate.build()
        except Refusal:
            continue
        try:
            seconds, remark = _measure(routine, bench, best)
            timed[backend] += 1
        except Exception as error:  # One broken candidate must not cost the user the others.
            seconds, remark = math.inf, f"{type(error).__name__}: {error}"
        best = min(best, seconds)
        timings.append(Timing(backend, candidate.name, seconds, remark))
    return sorted(timings, key=lambda timing: timing.seconds)


def _measure(routine: Routine, bench: Bench, best: float) -> tuple[float, str]:
    bench.check(routine)  # also the warm-up
    seconds = bench.time(routine, 1)
    if seconds > HOPELESS * best:
        return seconds, "dropped after one run"
    repeats = min(int(TIMING_SECONDS / max(seconds, 1e-9)), MOST_REPEATS)
    return bench.time(routine, repeats) if repeats > 1 else seconds, ""
