"""Pick the plan for a problem, by rule or by timing, and keep the reasons."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

from chainer_deconv import arrays, config
from chainer_deconv.arguments import ArgumentError
from chainer_deconv.backends import registry
from chainer_deconv.backends.base import Candidate, Plan, Problem, Refusal
from chainer_deconv.config import Settings
from chainer_deconv.tuning import choice, records, timer
from chainer_deconv.tuning.choice import Timing

CACHED_PLANS = 1024

_tuning = threading.Lock()  # Two searches at once would spoil each other's timings.


class Choice(NamedTuple):
    backend: str
    name: str
    plan: Plan
    timings: list[Timing]  # empty unless tuned
    obstacles: dict[str, str]  # by back end: why it could not serve


def backend_names(device: arrays.Device, forced: str | None) -> list[str]:
    """The back ends that may serve arrays on a device, in order of preference."""
    library = arrays.library(device)
    names = [name for name, entry in registry.BACKENDS.items() if entry.serves == library]
    if forced is None:
        return names
    registry.check_name(config.BACKEND_VARIABLE, forced)
    if forced not in names and registry.BACKENDS[forced].if_forced != library:
        raise ArgumentError(
            f"backend={forced!r} does not take arrays on {arrays.device_name(device)}: "
            f"move them, or use {' or '.join(names)}"
        )
    return [forced]


@functools.lru_cache(maxsize=CACHED_PLANS)
def choose(problem: Problem, settings: Settings, failed: tuple[tuple[str, str], ...]) -> Choice:
    """The best candidate that builds, leaving out the (back end, name) pairs that have `failed`."""
    offers = _Offers(problem, settings)
    timings = _timings(offers) if settings.autotune else []
    unfit = {(timing.backend, timing.name) for timing in timings if timing.seconds == math.inf}
    unfit.update(failed)
    for backend, candidate in offers.ranked(timings):
        if (backend, candidate.name) not in unfit:
            try:
                plan = candidate.build()
            except Refusal as refusal:
                offers.obstacles[backend] = str(refusal)
                continue
            offers.obstacles.pop(backend, None)
            return Choice(backend, candidate.name, plan, timings, offers.obstacles)
    reasons = "; ".join(f"{backend}: {reason}" for backend, reason in offers.obstacles.items())
    raise Refusal(f"no allowed back end can run this {problem.which.title}. {reasons}")


class _Offers:
    """The candidates for one problem. A back end is asked only when its turn comes."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self.backends = backend_names(problem.device, settings.backend)
        self.obstacles: dict[str, str] = {}
        self._asked: dict[str, list[Candidate]] = {}

    def ranked(self, timings: list[Timing]) -> Iterator[tuple[str, Candidate]]:
        """Those that were timed, fastest first, and then all in the rule's order."""
        for timing in (timing for timing in timings if timing.backend in self.backends):
            for candidate in self._of(timing.backend):
                if candidate.name == timing.name:
                    yield timing.backend, candidate
        for reserves in False, True:
            for backend in self.backends:
                yield from (
                    (backend, each) for each in self._of(backend) if each.is_reserve == reserves
                )

    def _of(self, backend: str) -> list[Candidate]:
        if backend not in self._asked:
            try:
                offered = list(registry.load(backend).candidates(self.problem, self.settings))
            except Refusal as refusal:
                offered, self.obstacles[backend] = [], str(refusal)
            self._asked[backend] = offered
        return self._asked[backend]


def _timings(offers: _Offers) -> list[Timing]:
    size_class = choice.size_class(offers.problem)
    with _tuning:
        timings = _timings_of_class(size_class, offers.settings)
        if not timings:
            try:
                bench = timer.GpuBench(offers.problem, offers.settings)
            except MemoryError:
                return []
            timings += choice.rank(offers.ranked([]), bench)
            # A failure may be a passing lack of memory, so such a ranking is not for later runs.
            if all(timing.seconds < math.inf for timing in timings):
                records.save(size_class, offers.settings, timings)
        return timings


@functools.lru_cache(maxsize=CACHED_PLANS)
def _timings_of_class(size_class: Problem, settings: Settings) -> list[Timing]:
    """A list to share among the problems of a class. If it is empty, the first of them fills it."""
    return records.load(size_class, settings)
