"""One row for each function. It runs patched on every device, against its float64 formula."""

import chainer
import chainer.functions as F
import chainer.gradient_check
import numpy as np
import pytest
from reference import assert_close, scattered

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
    "cropped": lambda a: a[1:, 3:-1],
    "reversed": lambda a: a[::-2],
    "one element": lambda a: a[1, 2, ...],
}
DTYPES = ["float16", "float32", "float64"]

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


def value_and_gradient(function, x, gy):
    x = chainer.Variable(x)
    y = function(x)
    return y.array, chainer.grad([y], [x], [chainer.Variable(gy)])[0].array


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(backend, kernels, name, view, dtype):
    function, formula, derivative = CASES[name]
    arrays = np.random.default_rng(0).standard_normal((2, 7, 50_001)).astype(dtype)
    with chainer_deconv.patch():
        y, gx = value_and_gradient(function, *map(VIEWS[view], backend.send(*arrays)))
    x, gy = (VIEWS[view](each.astype(float)) for each in arrays)
    assert kernels == [name, f"{name}_gradient"] and y.dtype == gx.dtype == dtype
    assert_close(y, formula(x))
    assert_close(gx, gy * derivative(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.hardware
def test_odd_values_are_those_of_stock(backend, kernels, name, dtype):
    odd = np.array([0, -0.0, 1.1, -1.7, 6e-8, -6e-8, np.inf, -np.inf, np.nan], dtype)
    arrays = backend.send(*np.meshgrid(odd, odd))
    with np.errstate(invalid="ignore"):
        expected = value_and_gradient(CASES[name][0], *arrays)
    with chainer_deconv.patch():
        found = value_and_gradient(CASES[name][0], *arrays)
    assert len(kernels) == 2
    np.testing.assert_array_equal([a.tolist() for a in found], [a.tolist() for a in expected])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.hardware
def test_double_backprop(backend, kernels, name):
    x, gy, ggx = backend.send(*np.random.default_rng(0).uniform(0.1, 1, (3, 8)) * ([1, -1] * 4))
    with chainer_deconv.patch():
        chainer.gradient_check.check_double_backward(lambda x: CASES[name][0](x) ** 2, x, gy, ggx)
    assert kernels


FORMULAS = {
    "absolute": lambda a: abs(a),
    "absolute_gradient": lambda a, b: a * np.sign(b) / 4,
    "add": lambda a, b: a + b,
    "add_rectified": lambda a, b: np.maximum(a + b, (a + b) / 4),
    "add_scalar": lambda a: a + 0.25,
    "constant": lambda a: 0 * a + 0.25,
    "inverse_count": lambda a: 1 / np.maximum(a, 1),
    "inverse_deviation": lambda a: (a + 0.25) ** -0.5,
    "at_least": lambda a: np.maximum(a, 0.25),
    "at_most": lambda a: np.minimum(a, 0.25),
    "square_root": lambda a: a**0.5,
    "copy": lambda a: a,
    "divide": lambda a, b: a / b,
    "elu": lambda a: np.where(a > 0, a, np.expm1(a) / 4),
    "elu_gradient": lambda a, b: a * np.where(b > 0, 1, b + 0.25),
    "exponential": lambda a: np.exp(a),
    "hyperbolic_tangent": lambda a: np.tanh(a),
    "hyperbolic_tangent_gradient": lambda a, b: a - a * b**2,
    "leaky_relu": lambda a: np.maximum(a, a / 4),
    "leaky_relu_gradient": lambda a, b: np.where(b > 0, a, a / 4),
    "multiply": lambda a, b: a * b,
    "multiply_add": lambda a, b, c: a * b + c,
    "multiply_add_rectified": lambda a, b, c: np.maximum(a * b + c, (a * b + c) / 4),
    "multiply_scalar": lambda a: a / 4,
    "negate": lambda a: -a,
    "prelu_gradient": lambda a, b, c: a * np.where(b < 0, c, 1),
    "prelu_slope_gradient": lambda a, b: a * np.minimum(b, 0),
    "relu": lambda a: np.maximum(a, 0),
    "relu_gradient": lambda a, b: a * (b > 0),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "sigmoid_gradient": lambda a, b: a * (b - b**2),
    "squared_error": lambda a, b: (a - b) ** 2,
    "squared_error_gradient": lambda a, b, c: a * (b - c) / 4,
    "subtract": lambda a, b: a - b,
    "subtract_from_scalar": lambda a: 0.25 - a,
}


def each_level(backend, monkeypatch):
    for level in native.levels() if backend.device is devices.CPU else [""]:
        monkeypatch.setenv("CHAINER_DECONV_SIMD", level)
        yield


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", pointwise.formulas())
def test_formulas(backend, monkeypatch, name, dtype):
    random, count = np.random.default_rng(len(name)), FORMULAS[name].__code__.co_argcount
    arrays = [scattered(random, (3, 601), dtype) for _ in range(count)]
    if name in ("inverse_deviation", "square_root"):
        np.abs(arrays[0], out=arrays[0])
    expected = FORMULAS[name](*(each.astype(float) for each in arrays))
    for _ in each_level(backend, monkeypatch):
        assert_close(pointwise.run(name, *backend.send_views(*arrays), scalar=0.25), expected)


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize(
    ("name", "ulps"), [("exponential", 2), ("elu", 2), ("hyperbolic_tangent", 4)]
)
def test_elementary_functions(backend, monkeypatch, name, ulps, dtype):
    limit, small = 1.1 * np.log(np.finfo(dtype).smallest_subnormal), np.geomspace(1e-30, 9, 9999)
    x = np.r_[np.linspace(limit, -limit, 50_003), small, -small, 0, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        expected = FORMULAS[name](x.astype(dtype).astype(np.longdouble)).astype(dtype)
    for _ in each_level(backend, monkeypatch):
        found = pointwise.run(name, *backend.send(x.astype(dtype)), scalar=0.25)
        found = backend.device.to_host(found)
        np.testing.assert_array_max_ulp(found[:-1], expected[:-1], ulps)
        assert np.isnan(found[-1])


@pytest.mark.parametrize("seed", range(40))
def test_broadcasts_and_crops(backend, seed):
    random, dtype = np.random.default_rng(seed), "ef"[seed % 2]
    shape, pairs = random.choice([1, 3, 8, 16], seed % 5), []
    for kept in shape, *np.where(random.random((2, len(shape))) < 0.6, shape, 1):
        margins = random.choice([0, 0, 1, 8], len(shape))
        whole = random.standard_normal(tuple(kept + margins)).astype(dtype)
        crop = (*(slice(margin, None) for margin in margins.tolist()), ...)
        pairs.append((whole[crop].astype(float), backend.send(whole)[0][crop]))
    (a, b, c), sent = zip(*pairs, strict=True)
    assert_close(pointwise.run("multiply_add", *sent), np.asarray(a * b + c))


@pytest.mark.parametrize("seed", range(60))
def test_packets_from_any_places(backend, seed):
    """The axes of the inputs lie in any order, and may have steps. Several can make one packet."""
    random, dtype = np.random.default_rng(seed), "efd"[seed % 3]
    shape, pairs = random.choice([2, 2, 3, 4, 8], seed % 4 + 1), []
    for _ in range(2):
        order, steps = random.permutation(len(shape)), random.choice([1, 1, -1, 2], len(shape))
        whole = random.standard_normal((shape * abs(steps))[np.argsort(order)]).astype(dtype)
        key = tuple([slice(None, None, step) for step in steps.tolist()])
        pairs.append(
            [each.transpose(*order.tolist())[key] for each in (whole, *backend.send(whole))]
        )
    (a, b), sent = zip(*pairs, strict=True)
    assert_close(pointwise.run("negate", sent[0]), -a.astype(float))
    assert_close(pointwise.run("subtract", *sent), a.astype(float) - b)
