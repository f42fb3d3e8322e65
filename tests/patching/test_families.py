"""The choice of families, and those beside convolution."""

import re

import chainer.functions as F
import numpy as np
import pytest

import chainer_deconv
from chainer_deconv import patching
from chainer_deconv.core import replacing
from chainer_deconv.engine import dispatch

ALL = set(patching.FAMILIES)


@pytest.fixture(autouse=True)
def _unpatch():
    yield
    chainer_deconv.unpatch()


@pytest.mark.parametrize(
    ("slope", "size", "forced", "reason"),
    [
        (3, 20_000, None, None),
        (0, 20_000, None, "slope is not positive"),
        (-1, 20_000, None, "slope is not positive"),
        (0.2, 20, None, "so small"),
        (0.2, 20_000, "numpy", "no allowed back end"),
        (0.2, 20_000, "cupy", "does not take arrays"),
    ],
)
def test_leaky_relu_is_unchanged_and_declines_aloud(
    monkeypatch, caplog, slope, size, forced, reason
):
    caplog.set_level("INFO", "chainer_deconv")
    x = np.random.default_rng(0).standard_normal(size, "f")
    expected, served, fill = F.leaky_relu(x, slope).array, [], dispatch.fill
    monkeypatch.setattr(dispatch, "fill", lambda *given: served.append(fill(*given)))
    with chainer_deconv.patch(), chainer_deconv.using_backend(forced):
        assert (F.leaky_relu(x, slope).array == expected).all()
    assert len(served) == (reason is None)
    assert reason is None or re.search(f"LeakyReLU stays with Chainer: .*{reason}", caplog.text)


def is_in_place(owner, name, wrapper):
    """A frozen model that is still alive has replaced some of the same methods."""
    place = replacing._places.get((id(owner), name))
    return place and getattr(owner, name) is place.stand_in and (0, wrapper) in place.wrappers


def patched_families():
    return {
        name
        for name, rows in patching.FAMILIES.items()
        if all(is_in_place(row.owner, *each) for row in rows for each in row.wrappers.items())
    }


@pytest.mark.parametrize(
    ("choice", "variable", "expected"),
    [
        ({}, "", ALL),
        ({"only": "activation"}, "convolution", {"activation"}),
        ({"only": ["activation", "convolution"], "skip": "convolution"}, "", {"activation"}),
        ({"skip": ("activation",)}, "", ALL - {"activation"}),
        ({"only": []}, "", set()),
        ({}, "activation, convolution", {"activation", "convolution"}),
        ({}, "-convolution", ALL - {"convolution"}),
    ],
)
def test_choice_of_families(monkeypatch, choice, variable, expected):
    chainer_deconv.patch(only="normalization")
    monkeypatch.setenv("CHAINER_DECONV_PATCH", variable)
    with chainer_deconv.patch(**choice):
        assert patched_families() == expected
    assert patched_families() == {"normalization"}


@pytest.mark.parametrize("choice", [{"only": "relu"}, {"skip": ["activation", 3]}, {"only": 1}])
def test_an_unknown_family_patches_nothing(choice):
    with pytest.raises(ValueError, match=r"(only|skip) has .*: the families are convolution, "):
        chainer_deconv.patch(**choice)
    assert not patched_families()
