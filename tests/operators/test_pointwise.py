"""One row for each function. It runs patched on every device, against its float64 formula."""

import chainer
import chainer.functions as F
import chainer.gradient_check
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
from chainer_deconv import devices
from chainer_deconv.devices.cpu import native
from chainer_deconv.operators import pointwise

# Chainer's function, its formula and its derivative.
CASES = {
    "relu": (F.relu, lambda x: np.maximum(x, 0), lambda x: x > 0),
    "leaky_relu": (
        lambda x: F.leaky_relu(x, 0.3),
        lambda x: np.where(x > 0, x, 0.3 * x),
        lambda x: np.where(x > 0, 1, 0.3),
    ),
}
VIEWS = {
    "packed": lambda a: a,
    "transposed": lambda a: a.T,
    "cropped": lambda a: a[1:, 3:-1],
    "reversed, strided": lambda a: a[::-1, ::3],
    "one element": lambda a: a[1, 2, ...],
}
DTYPES = ["float16", "float32", "float64"]

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


@pytest.fixture
def formulas(backend, monkeypatch):
    """Lists those that run. Small arrays run too."""
    ran, run = [], pointwise.run
    monkeypatch.setattr(backend.device, "small_size", 0)
    monkeypatch.setattr(pointwise, "run", lambda *a, **k: (run(*a, **k), ran.append(a[0]))[0])
    return ran


def value_and_gradient(function, x, gy):
    x = chainer.Variable(x)
    y = function(x)
    return y.array, chainer.grad([y], [x], [chainer.Variable(gy)])[0].array


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(backend, formulas, name, view, dtype):
    function, formula, derivative = CASES[name]
    arrays = np.random.default_rng(0).standard_normal((2, 7, 50_001)).astype(dtype)
    with chainer_deconv.patch():
        y, gx = value_and_gradient(function, *map(VIEWS[view], backend.send(*arrays)))
    x, gy = (VIEWS[view](each.astype(float)) for each in arrays)
    assert formulas == [name, f"{name}_gradient"] and y.dtype == gx.dtype == dtype
    assert_close(y, formula(x))
    assert_close(gx, gy * derivative(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_odd_values_are_those_of_stock(backend, formulas, name, dtype):
    odd = np.array([0, -0.0, 1.1, -1.7, 6e-8, -6e-8, np.inf, -np.inf, np.nan], dtype)
    arrays = backend.send(*np.meshgrid(odd, odd))
    with np.errstate(invalid="ignore"):
        expected = value_and_gradient(CASES[name][0], *arrays)
    with chainer_deconv.patch():
        found = value_and_gradient(CASES[name][0], *arrays)
    assert len(formulas) == 2
    np.testing.assert_array_equal([a.tolist() for a in found], [a.tolist() for a in expected])


@pytest.mark.parametrize("name", CASES)
def test_double_backprop(backend, formulas, name):
    x, gy, ggx = backend.send(*np.random.default_rng(0).uniform(0.1, 1, (3, 8)) * ([1, -1] * 4))
    with chainer_deconv.patch():
        chainer.gradient_check.check_double_backward(lambda x: CASES[name][0](x) ** 2, x, gy, ggx)
    assert formulas


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_exponential(backend, monkeypatch, dtype):
    limit = 1.1 * np.log(np.finfo(dtype).smallest_subnormal)
    x = np.append(np.linspace(limit, -limit, 100_003), [0, np.inf, -np.inf, np.nan]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    for level in native.levels() if backend.device is devices.CPU else [""]:
        monkeypatch.setenv("CHAINER_DECONV_SIMD", level)
        found = backend.device.to_host(pointwise.run("exponential", *backend.send(x)))
        np.testing.assert_array_max_ulp(found[:-1], expected[:-1], 2)
        assert np.isnan(found[-1])
