"""Choosing, falling back and explaining, with stand-in back ends where a real one cannot fail."""

import concurrent.futures
import types

import chainer
import numpy as np
import pytest

import chainer_deconv
from chainer_deconv import config, ops, selection
from chainer_deconv.backends import registry
from chainer_deconv.backends.base import Candidate, Refusal

X, W = np.ones((1, 1, 2), "f"), np.ones((1, 1, 2), "f")


@pytest.fixture
def prefer(monkeypatch):
    """Put a back end called "first", with the given candidates, before the real ones."""

    def install(candidates):
        module, real = types.SimpleNamespace(candidates=candidates), registry.load
        entry = registry.Entry("first", serves="numpy", fix="")
        monkeypatch.setattr(registry, "BACKENDS", {"first": entry, **registry.BACKENDS})
        monkeypatch.setattr(
            registry, "load", lambda name: module if name == "first" else real(name)
        )

    selection.choose.cache_clear()
    yield install
    selection.choose.cache_clear()


def refuse(*arguments):
    raise Refusal("too odd")


def exhaust(*arguments):
    raise MemoryError("no workspace")


@pytest.mark.parametrize(
    ("candidates", "error", "reason"),
    [
        (refuse, RuntimeError, "too odd"),
        (lambda *_: [Candidate("unbuildable", refuse)], RuntimeError, "too odd"),
        (lambda *_: [Candidate("greedy", lambda: exhaust)], MemoryError, "no workspace"),
    ],
)
def test_falls_back_and_says_why_unless_forced(prefer, candidates, error, reason):
    prefer(candidates)
    assert ops.deconvolution(X, W).tolist() == [[[1, 2, 1]]]
    lines = chainer_deconv.explain(X, W).splitlines()
    assert any("not first:" in line and reason in line for line in lines)
    with chainer_deconv.using_backend("first"), pytest.raises(error, match=reason):
        ops.deconvolution(X, W)


def test_a_plan_is_made_once(prefer):
    asked = []
    prefer(lambda problem, settings: asked.append(problem) or [])
    for _ in range(3):
        ops.deconvolution(X, W)
    assert len(asked) == 1


def test_blocks_nest_and_stay_in_their_thread(monkeypatch):
    monkeypatch.setenv("CHAINER_DECONV_BACKEND", "cupy")
    with chainer_deconv.using_backend("numpy"):
        with chainer_deconv.using_backend("cudnn"):
            assert config.backend() == "cudnn"
        assert config.backend() == "numpy"
        with concurrent.futures.ThreadPoolExecutor() as pool:
            assert pool.submit(config.backend).result() == "cupy"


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
    for name in registry.BACKENDS:
        assert text.count(f"): {name}, ") + text.count(f"not {name}: ") == 3


def test_settings_follow_chainer(monkeypatch):
    monkeypatch.setattr(config, "workspace_limit", None)
    assert config.current(on_gpu=True) == config.Settings()
    chainer.cuda.set_max_workspace_size(1024)
    assert chainer.cuda.get_max_workspace_size() == 1024
    with chainer.using_config("autotune", True), chainer.using_config("use_cudnn", "never"):
        expected = config.Settings(autotune=True, use_cudnn=False, workspace_limit=1024)
        assert config.current(on_gpu=True) == expected
        with chainer.using_config("cudnn_deterministic", True):
            assert config.current(on_gpu=True) == expected._replace(
                autotune=False, deterministic=True
            )
