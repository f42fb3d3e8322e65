"""The kernels of pooling and resizing, against loops over the taps in float64."""

import itertools

import chainer
import numpy as np
import pytest
from reference import assert_close, scattered

from chainer_deconv.operators import resampling
from chainer_deconv.operators.resampling import cuda
from chainer_deconv.operators.resampling.taps import Interpolation, Windows

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


def run(backend, name, *arguments, **named):
    sent = [backend.send(a)[0] if isinstance(a, np.ndarray) else a for a in arguments]
    return chainer.backends.cuda.to_cpu(getattr(resampling, name)(*sent, **named))


def sums(backend, x, lines, transposed=False):
    return backend.device.to_host(resampling.sums(*backend.send(x), lines, transposed))


def draw(seed, weight):
    random, ndim = np.random.default_rng(seed), seed // 3 % 4 + 1
    lines = []
    for axis in range(ndim):
        kernel, stride = map(int, random.integers(1, 5, 2))
        most = 700 if axis == ndim - 1 and ndim < 3 else 7
        size, pad = int(random.integers(kernel, most)), int(random.integers(kernel))
        outsize = (size + 2 * pad - kernel) // stride + 1
        lines.append(Windows(size, outsize, kernel, stride, pad, weight))
    planes, both = tuple(random.integers(1, 5, 2)), [*zip(*lines, strict=True)][:2]
    x, gy = (scattered(random, planes + sizes, "efd"[seed % 3]) for sizes in both)
    return x, gy, tuple(lines)


def padded_taps(x, lines, fill):
    """The padded array, its inner part, and a view of it for each tap."""
    padded = np.pad(
        x.astype(float), [(0, 0)] * 2 + [(i.pad,) * 2 for i in lines], constant_values=fill
    )
    views = [
        padded[
            (
                ...,
                *(
                    slice(t, t + (i.outsize - 1) * i.stride + 1, i.stride)
                    for t, i in zip(tap, lines, strict=True)
                ),
            )
        ]
        for tap in itertools.product(*(range(line.kernel) for line in lines))
    ]
    return padded[(..., *(slice(i.pad, i.pad + i.size) for i in lines))], views


@pytest.mark.parametrize("seed", range(24))
def test_sums(backend, level, seed):
    weight = ["one", "mean", "inner mean"][seed // 2 % 3]
    x, gy, lines = draw(seed, weight)
    counts = sum(padded_taps(np.ones_like(x), lines, weight == "mean")[1])
    counts = 1 if weight == "one" else counts
    assert_close(sums(backend, x, lines), sum(padded_taps(x, lines, 0)[1]) / counts)
    gx, views = padded_taps(np.zeros_like(x), lines, 0)
    for view in views:
        view += gy.astype(float) / counts
    assert_close(sums(backend, gy, lines, transposed=True), gx)


@pytest.mark.parametrize("seed", range(24))
def test_maxima_with_ties_and_odd_values(backend, level, seed):
    x, gy, lines = draw(seed, "number")
    x[...] = np.select([x < -0.7, x > 2.2, x > 2], [-np.inf, np.nan, np.inf], x.round())
    stacked = np.stack(padded_taps(x, lines, -np.inf)[1])
    first = stacked.argmax(0)
    if backend.name == "cupy":  # NaN never wins there, and nor does the padding.
        stacked = np.fmax(stacked, -np.inf)
        inside = np.stack(padded_taps(np.ones_like(x), lines, 0)[1]).argmax(0)
        first = np.where(stacked.max(0) > -np.inf, stacked.argmax(0), inside)
    y, taps = run(backend, "maxima", x, lines)
    np.testing.assert_array_equal(y, stacked.max(0))
    np.testing.assert_array_equal(taps, first)
    picked = np.take_along_axis(np.stack(padded_taps(x, lines, 0)[1]), taps[None], 0)[0]
    np.testing.assert_array_equal(run(backend, "at_taps", x, taps.astype("i2"), lines), picked)
    gx, views = padded_taps(np.zeros_like(x), lines, 0)
    for number, view in enumerate(views):
        view += gy * (taps == number)
    assert_close(run(backend, "at_taps", gy, taps, lines, transposed=True), gx)


@pytest.mark.parametrize(("size", "outsize"), [(1, 9), (9, 1), (7, 700), (700, 33), (300, 301)])
def test_interpolation(backend, level, size, outsize):
    x, gy = (np.random.default_rng(0).standard_normal((3, 7, n), "f") for n in (size, outsize))
    places = np.linspace(0, size - 1, outsize)
    matrix = np.array([np.interp(places, range(size), row) for row in np.eye(size)])
    lines = (Interpolation(size, outsize, False, True),)
    assert_close(sums(backend, x, lines), x @ matrix)
    assert_close(sums(backend, gy, lines, transposed=True), gy @ matrix.T)


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("kernel", [(48, 1), (7, 7), (3, 20), (70, 66)])
def test_windows_that_a_warp_shares(backend, kernel, dtype):
    x = np.random.default_rng(0).standard_normal((2, 3, *np.add(kernel, 1))).round().astype(dtype)
    lines = tuple([Windows(k + 1, 1 + (k < 9), k, 1 if k < 9 else k, 0, "mean") for k in kernel])
    stacked = np.stack(padded_taps(x, lines, 0)[1])
    assert_close(sums(backend, x + 1, lines), stacked.mean(0) + 1)
    y, taps = run(backend, "maxima", x, lines)
    assert (y == stacked.max(0)).all() and (taps == stacked.argmax(0)).all()


@pytest.mark.parametrize("kernel", [2, 20])
@pytest.mark.parametrize("planes", [7, 9, 24, 37, 65])
def test_planes_in_rounds(backend, monkeypatch, planes, kernel):
    """Here even a small array counts as one that fills a GPU."""
    monkeypatch.setattr(cuda, "_FILLING", 1)
    x = np.random.default_rng(planes).standard_normal((planes, 1, 43), "f")
    lines = (Windows(43, 43 // kernel, kernel, kernel, 0, "one"),)
    stacked = np.stack(padded_taps(x, lines, 0)[1])
    assert_close(sums(backend, x, lines), stacked.sum(0))
    y, taps = run(backend, "maxima", x, lines)
    assert (y == stacked.max(0)).all() and (taps == stacked.argmax(0)).all()
    assert (run(backend, "at_taps", x, taps, lines) == y).all()
    gx, views = padded_taps(np.zeros_like(x), lines, 0)
    for number, view in enumerate(views):
        view += y * (taps == number)
    assert (run(backend, "at_taps", y, taps, lines, transposed=True) == gx).all()


@pytest.mark.parametrize("kernel", [2, 20])  # A warp shares the 20 windows that reach an input.
@pytest.mark.parametrize("planes", [7, 9, 24, 37, 65])
def test_transposed_sums_in_rounds(backend, monkeypatch, planes, kernel):
    monkeypatch.setattr(cuda, "_FILLING", 1)
    lines = (Windows(43, 44 - kernel, kernel, 1, 0, "one"),)
    gy = np.random.default_rng(planes).standard_normal((planes, 1, 44 - kernel), "f")
    gx, views = padded_taps(np.zeros((planes, 1, 43)), lines, 0)
    for view in views:
        view += gy
    assert_close(sums(backend, gy, lines, transposed=True), gx)


def test_a_long_window_keeps_its_digits(backend):
    x, lines = np.full((1, 1, 10**6), 0.1, "f"), (Windows(10**6, 1, 10**6, 1, 0, "mean"),)
    assert sums(backend, x, lines).item() == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize("tap", [-1, 2])
def test_a_tap_outside_its_window_reads_nothing(backend, tap):
    arguments = np.ones((1, 1, 2)), np.array([[[tap]]]), (Windows(2, 1, 2, 2, 0, "one"),)
    if backend.name == "cupy":
        assert run(backend, "at_taps", *arguments).item() == 0
    else:
        with pytest.raises(ValueError, match="outside its window"):
            run(backend, "at_taps", *arguments)
