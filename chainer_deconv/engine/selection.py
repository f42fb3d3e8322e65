"""Pick the routine for a problem, by rule or by timing, and keep the reasons."""

import functools
import importlib
import math
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, cast

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import drafts
from chainer_deconv.engine import backends, bench, records, tuning
from chainer_deconv.engine.operator import Candidate, Operator, Problem, Routine, TunedProblem
from chainer_deconv.engine.tuning import Timing

CACHED_SELECTIONS = 1024

_tuning = threading.Lock()  # Two searches at once would spoil each other's timings.


class Choice(NamedTuple):
    backend: str
    name: str
    routine: Routine
    takes_slots: bool


class Selection:
    """The candidates for one problem. A back end is asked only when its turn comes."""

    def __init__(self, operator: Operator, problem: Problem, settings: Settings) -> None:
        self.operator, self.problem, self.settings = operator, problem, settings
        self.backends = backends.allowed(operator, problem.device, settings.backend)
        self.obstacles: dict[str, str] = {}  # by back end: why it could not serve
        self._offers: dict[str, list[Candidate]] = {}
        self.timings = (
            self._tuned(operator.reference) if settings.autotune and operator.reference else []
        )
        self.unfit = {(t.backend, t.name) for t in self.timings if t.seconds == math.inf}
        self.choice = self.best()

    def best(self, without: Collection[tuple[str, str]] = ()) -> Choice | None:
        """The best candidate that builds, leaving out some (back end, name) pairs."""
        for backend, candidate in self._ranked(self.timings):
            if (key := (backend, candidate.name)) in self.unfit or key in without:
                continue
            try:
                return Choice(*key, candidate.build(), candidate.takes_slots)
            except Refusal as refusal:
                self.obstacles[backend] = str(refusal)
                self.unfit.add(key)
        return None

    def refusal(self) -> Refusal:
        reasons = "; ".join(f"{backend}: {reason}" for backend, reason in self.obstacles.items())
        return Refusal(f"no allowed back end can run this {self.problem.title}. {reasons}".strip())

    def _ranked(self, timings: list[Timing]) -> Iterator[tuple[str, Candidate]]:
        """Those that were timed, fastest first, and then all in the rule's order."""
        for timing in (timing for timing in timings if timing.backend in self.backends):
            for candidate in self._offered_by(timing.backend):
                if candidate.name == timing.name:
                    yield timing.backend, candidate
        for reserves in False, True:
            for backend in self.backends:
                offered = self._offered_by(backend)
                yield from ((backend, each) for each in offered if each.is_reserve == reserves)

    def _offered_by(self, backend: str) -> list[Candidate]:
        if backend not in self._offers:
            try:
                self._offers[backend] = offers(self.operator, backend, self.problem, self.settings)
            except Refusal as refusal:
                self._offers[backend], self.obstacles[backend] = [], str(refusal)
                if backend != self.settings.backend:
                    backends.warn_if_slow(backend)
        return self._offers[backend]

    def _tuned(self, reference: Callable[[Problem], Routine]) -> list[Timing]:
        problem = cast(TunedProblem, self.problem)
        key = self.operator, problem.size_class(), self.settings
        with _tuning:
            timings = _timings_of_class(*key)
            if not timings:
                try:
                    trials = bench.GpuBench(problem, reference(problem), self.settings)
                except MemoryError:
                    return []
                timings += tuning.rank(self._ranked([]), trials)
                # A failure may be a passing lack of memory, so such a ranking is not kept.
                if all(timing.seconds < math.inf for timing in timings):
                    records.save(*key, timings)
            return timings


select = functools.lru_cache(maxsize=CACHED_SELECTIONS)(Selection)


def selection_for(operator: Operator, problem: Problem) -> Selection:
    settings = problem.device.settings()
    return drafts.at_once(select, operator, operator.typical(problem, settings), settings)


def offers(
    operator: Operator, backend: str, problem: Problem, settings: Settings
) -> list[Candidate]:
    backends.require(backend)
    name = f"{operator.package}.{operator.modules[backend]}"
    module = sys.modules.get(name)
    if not hasattr(module, "candidates"):  # Another thread may be importing it.
        module = importlib.import_module(name)
    return list(module.candidates(problem, settings))  # type: ignore[union-attr]


@functools.lru_cache(maxsize=CACHED_SELECTIONS)
def _timings_of_class(operator: Operator, size_class: Problem, settings: Settings) -> list[Timing]:
    """A list to share among the problems of a class. If it is empty, the first of them fills it."""
    return records.load(operator, size_class, settings)
