"""The search, on a bench that only pretends to be a GPU."""

import math
import multiprocessing
from pathlib import Path

import numpy as np
import pytest

from chainer_deconv.core import disk_cache
from chainer_deconv.core.arguments import parse_options
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.engine import bench, records, selection, tuning
from chainer_deconv.engine.operator import Candidate
from chainer_deconv.operators.convolution import OPERATOR
from chainer_deconv.operators.convolution.geometry import Pass, deconvolution_geometry
from chainer_deconv.operators.convolution.problem import Problem

GPU = Gpu(0)
GPU.xp = np
PLANS = {"cupy": {"usual": 3.0}, "cudnn": {"slow": 4.0, "best": 1.0}}


class Bench:
    """Here a plan is its time in seconds, or the error that it raises."""

    def __init__(self):
        self.timed = []

    def check(self, plan):
        if isinstance(plan, Exception):
            raise plan

    def time(self, plan, repeats):
        self.timed.append((plan, repeats))
        return plan


def offers(backend="cupy", **plans):
    return [(backend, Candidate(name, lambda plan=plan: plan)) for name, plan in plans.items()]


def test_fastest_first_and_hopeless_ones_run_once():
    bench = Bench()
    timings = tuning.rank(offers(fair=2e-4, hopeless=1e-3, best=1e-4), bench)
    assert [timing.name for timing in timings] == ["best", "fair", "hopeless"]
    assert [repeats for plan, repeats in bench.timed if plan == 1e-3] == [1]
    assert max(repeats for plan, repeats in bench.timed if plan == 1e-4) > 1


@pytest.mark.parametrize("error", [Refusal("wrong result"), MemoryError("full"), OSError("lost")])
def test_survives_a_failure(error):
    best, broken = tuning.rank(offers(broken=error, slow=1.0), Bench())
    assert (best.name, broken.seconds) == ("slow", math.inf)
    assert str(error) in broken.remark


def test_each_back_end_gets_its_turn():
    many = offers("cudnn", **{f"plan{number}": 1.0 for number in range(50)})
    timings = tuning.rank(many + offers(own=0.5), Bench())
    assert (timings[0].name, len(timings)) == ("own", tuning.MOST_TIMED_PER_BACKEND + 1)


@pytest.fixture
def searches(monkeypatch, no_rankings):
    """Makes the GPU back ends pretend too. Lists the searches that take place."""

    def pretend(operator, backend, problem, settings):
        return [candidate for _, candidate in offers(**PLANS[backend])]

    started = []
    monkeypatch.setattr(selection, "offers", pretend)
    monkeypatch.setattr(bench, "GpuBench", lambda *arguments: started.append(arguments) or Bench())
    monkeypatch.setitem(vars(GPU), "environment", "a GPU")
    return started


def speech(length):
    geometry = deconvolution_geometry((1, 8, length), (8, 8, 4), None, parse_options(1, 2))
    return Problem(Pass.DECONVOLUTION, geometry, (np.dtype("f"),) * 3, GPU)


def test_varying_lengths_search_rarely(searches):
    for length in range(200, 1000):
        assert tuned(length) == "best"
    assert len(searches) == 3


def test_no_search_without_autotune(searches):
    assert selection.select(OPERATOR, speech(9), Settings()).timings == []
    assert not searches


def test_a_wrong_candidate_is_not_even_a_fallback(searches, monkeypatch):
    monkeypatch.setitem(PLANS, "cudnn", {"wrong": Refusal()})
    assert tuned() == "usual"
    found = selection.select(OPERATOR, speech(9), Settings(autotune=True))
    assert found.best(without=[("cupy", "usual")]) is None


def tuned(length=9):
    return selection.select(OPERATOR, speech(length), Settings(autotune=True)).choice.name


@pytest.mark.parametrize(("edited", "is_kept"), [("pointwise", True), ("convolution", False)])
def test_a_ranking_depends_on_its_own_operator_alone(monkeypatch, edited, is_kept):
    before, read = records.fingerprint(OPERATOR), Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: read(path) + b"new" * (edited in path.parts)
    )
    assert (records.fingerprint.__wrapped__(OPERATOR) == before) == is_kept


def test_a_ranking_is_found_on_disk(searches, no_rankings, monkeypatch):
    for _ in range(2):
        assert tuned() == "best"
        no_rankings()
    assert len(searches) == 1
    monkeypatch.setitem(vars(GPU), "environment", "a newer driver")
    assert (tuned(), len(searches)) == ("best", 2)


@pytest.mark.parametrize("damage", [lambda text: b"", lambda text: text[:-9], bytes.upper])
def test_a_damaged_cache_only_costs_time(searches, no_rankings, damage):
    tuned()
    (entry,) = disk_cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    no_rankings()
    assert (tuned(), len(searches)) == ("best", 2)


def test_a_stale_name_is_passed_over(searches, no_rankings, monkeypatch):
    tuned()
    no_rankings()
    monkeypatch.setitem(PLANS, "cudnn", {"slow": 4.0})
    assert tuned() == "usual"


def test_a_cache_that_cannot_be_written(searches):
    disk_cache.folder().write_text("a file, where the folder should be")
    assert tuned() == "best"


def write_and_read(number):
    content = bytes([number]) * 100_000
    for _ in range(30):
        disk_cache.write("key", content)
        found = disk_cache.read("key")
        assert found == found[:1] * len(content)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_several_processes_write_at_once(no_rankings):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(write_and_read, range(4))
    assert len(list(disk_cache.folder().iterdir())) == 1
