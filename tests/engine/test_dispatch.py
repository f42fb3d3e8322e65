"""Choosing, falling back and explaining, with an operator that the engine has never seen."""

import concurrent.futures
import sys
import types
from typing import NamedTuple

import chainer
import numpy as np
import pytest

import chainer_deconv
import chainer_deconv.functions as F
from chainer_deconv import devices, ops
from chainer_deconv.core import settings
from chainer_deconv.core.errors import Refusal
from chainer_deconv.engine import dispatch, selection
from chainer_deconv.engine.backends import BACKENDS
from chainer_deconv.engine.explanation import account
from chainer_deconv.engine.operator import Candidate, Operator

X, W = np.ones((1, 1, 2), "f"), np.ones((1, 1, 2), "f")


class Problem(NamedTuple):
    title: str = "scaling"
    device: object = devices.CPU
    outputs: tuple = (((2,), np.dtype("f")), ((1,), np.dtype("i8")))


def scale(inputs, outputs, scalars):
    outputs[0][...], outputs[1][...] = sum(inputs) * scalars[0] + scalars[1], len(inputs)


@pytest.fixture
def operator_with(monkeypatch):
    """Its numpy back end works. Its native one has the given candidates."""

    def make(candidates):
        modules = {"native": candidates, "numpy": lambda *_: [Candidate("plain", lambda: scale)]}
        for name, function in modules.items():
            monkeypatch.setitem(
                sys.modules, f"own.{name}", types.SimpleNamespace(candidates=function)
            )
        return Operator("own", {name: name for name in modules})

    return make


def run(operator):
    return [each.tolist() for each in dispatch.run(operator, Problem(), [X[0, 0]] * 3, (2, 1))]


def refuse(*arguments):
    raise Refusal("too odd")


def exhaust(*arguments):
    raise MemoryError("no workspace")


@pytest.mark.parametrize(
    ("candidates", "error", "reason"),
    [
        (refuse, RuntimeError, "too odd"),
        (lambda *_: [Candidate("unbuildable", refuse)], RuntimeError, "too odd"),
        (lambda *_: [Candidate("failing", lambda: refuse)], RuntimeError, "too odd"),
        (lambda *_: [Candidate("greedy", lambda: exhaust)], MemoryError, "no workspace"),
    ],
)
def test_falls_back_and_says_why_unless_forced(operator_with, candidates, error, reason):
    operator = operator_with(candidates)
    assert run(operator) == [[7, 7], [3]]
    assert any(reason in line for line in account(operator, Problem()))
    with chainer_deconv.using_backend("native"), pytest.raises(error, match=reason):
        run(operator)


@pytest.mark.parametrize(("fail", "tries"), [(refuse, 1), (exhaust, 3)])
def test_only_a_lack_of_memory_is_tried_again(operator_with, fail, tries):
    calls = []
    plan = Candidate("failing", lambda: lambda *given: calls.append(1) or fail())
    operator = operator_with(lambda *_: [plan])
    assert [run(operator) for _ in range(3)] == [[[7, 7], [3]]] * 3 and len(calls) == tries


def test_a_plan_is_made_once(operator_with):
    asked = []
    operator = operator_with(lambda problem, settings: asked.append(problem) or [])
    for _ in range(3):
        run(operator)
    assert len(asked) == 1


LAYERS = {
    "channel sum": lambda: chainer.grad(
        [F.deconvolution_nd(X, W, b := chainer.Variable(X[0, :, 0]))],
        [b],
        [chainer.Variable(np.ones((1, 1, 3), "f"))],
    ),
    "convolution with unshared filters": lambda: F.local_convolution_nd(X, W[None]),
}


@pytest.mark.parametrize("forced", ["native", "numpy"])
@pytest.mark.parametrize("title", LAYERS)
def test_every_operator_honours_a_forced_back_end(monkeypatch, title, forced):
    asked, offers = {}, selection.offers
    monkeypatch.setattr(
        selection,
        "offers",
        lambda *given: asked.update({given[2].title: given[1]}) or offers(*given),
    )
    selection.select.cache_clear()
    with chainer_deconv.using_backend(forced):
        LAYERS[title]()
    assert asked[title] == (forced if title == "channel sum" else "numpy")
    with chainer_deconv.using_backend("cupy"), pytest.raises(ValueError, match="not take arrays"):
        LAYERS[title]()


def test_switches_come_from_the_one_max_pooling(kernels):
    with chainer_deconv.using_backend("native"):
        F.max_pooling_with_switches_nd(X, 2)
    assert kernels == ["maxima"]


def test_blocks_nest_and_stay_in_their_thread(monkeypatch):
    monkeypatch.setenv("CHAINER_DECONV_BACKEND", "cupy")
    with chainer_deconv.using_backend("numpy"):
        with chainer_deconv.using_backend("cudnn"):
            assert settings.backend() == "cudnn"
        assert settings.backend() == "numpy"
        with concurrent.futures.ThreadPoolExecutor() as pool:
            assert pool.submit(settings.backend).result() == "cupy"


@pytest.mark.parametrize(
    ("name", "message"),
    [("cupy", "does not take arrays on the CPU"), ("best", "CHAINER_DECONV_BACKEND='best'")],
)
def test_unsuitable_variable(monkeypatch, name, message):
    monkeypatch.setenv("CHAINER_DECONV_BACKEND", name)
    with pytest.raises(ValueError, match=message):
        ops.deconvolution(X, W)


def test_explain_accounts_for_every_back_end(backend):
    x, filters = backend.send(X, W)
    text = chainer_deconv.explain(chainer.Variable(x), chainer.Parameter(filters), stride=2)
    assert "-> y (1, 1, 4)" in text
    for name in BACKENDS:
        assert text.count(f"): {name}, ") + text.count(f"not {name}: ") == 3


def test_settings_follow_chainer(monkeypatch):
    current = devices.gpu(0).settings
    monkeypatch.setattr(settings, "workspace_limit", None)
    assert current() == settings.Settings()
    chainer.cuda.set_max_workspace_size(1024)
    assert chainer.cuda.get_max_workspace_size() == 1024
    with chainer.using_config("autotune", True), chainer.using_config("use_cudnn", "never"):
        expected = settings.Settings(autotune=True, use_cudnn=False, workspace_limit=1024)
        assert current() == expected
        with chainer.using_config("cudnn_deterministic", True):
            assert current() == expected._replace(autotune=False, deterministic=True)
