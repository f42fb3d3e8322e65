"""Unshared filters, pooling with switches and response normalisation, against plain loops."""

import chainer
import chainer.gradient_check
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType
from layers import forward_backward
from reference import Layer, assert_close

import chainer_deconv.functions as F
import chainer_deconv.links as L

on_each_device = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)
DTYPES = ["float16", "float32", "float64"]


def small_layer(seed):
    random = np.random.default_rng(seed)
    ndim = seed % 5

    def each(low, high):
        return tuple(random.integers(low, high + 1, ndim).tolist())

    kernel, stride = each(1, 3), each(1, 3)
    pad = tuple(
        (min(a, k - 1), min(b, k - 1))
        for a, b, k in zip(each(0, 2), each(0, 1), kernel, strict=True)
    )
    extra = tuple(e % s for e, s in zip(each(0, 2), stride, strict=True))
    return Layer(each(3, 3 if ndim > 2 else 6), kernel, stride, pad, extra=extra, batch=5)


def pairs(layer):
    """Each coarse pixel and tap, with the fine pixel that they join."""
    for pixel in np.ndindex(*layer.size):
        for tap in np.ndindex(*layer.kernel):
            axes = zip(pixel, tap, layer.stride, layer.pad, strict=True)
            fine = tuple(i * s + t - p[0] for i, t, s, p in axes)
            if all(0 <= i < size for i, size in zip(fine, layer.outsize, strict=True)):
                yield pixel, tap, fine


def local_arrays(layer, dtype):
    coarse, _, _, fine = layer.arrays(dtype)
    shape = layer.c_in, *layer.size, layer.c_out, *layer.kernel
    return coarse, fine, np.random.default_rng(1).standard_normal(shape).astype(dtype)


def local_passes(layer, *arrays):
    coarse, fine, W = (array.astype(float) for array in arrays)
    down, up, gW = np.zeros_like(coarse), np.zeros_like(fine), np.zeros_like(W)
    for pixel, tap, target in pairs(layer):
        at = (slice(None), *pixel, slice(None), *tap)
        down[(..., *pixel)] += fine[(..., *target)] @ W[at].T
        up[(..., *target)] += coarse[(..., *pixel)] @ W[at]
        gW[at] += coarse[(..., *pixel)].T @ fine[(..., *target)]
    return down, up, gW


@on_each_device
@pytest.mark.parametrize("seed", range(30))
def test_local_layers(backend, monkeypatch, seed):
    monkeypatch.setattr(backend.device, "cache_bytes", 1 << seed)
    layer = small_layer(seed)
    coarse, fine, W = local_arrays(layer, DTYPES[seed % 3])
    down, up, gW = local_passes(layer, coarse, fine, W)
    steps = {"stride": layer.stride, "pad": layer.pad}
    for function, x, gy, y, gx, options in [
        (F.local_convolution_nd, fine, coarse, down, up, steps),
        (F.local_deconvolution_nd, coarse, fine, up, down, {**steps, "outsize": layer.outsize}),
    ]:
        found = forward_backward(*backend.send(x, W, gy[0], gy), function, **options)
        for result, expected in zip(found, [y + gy[0], gx, gW, gy.sum(0, float)], strict=True):
            assert result.dtype == x.dtype
            assert_close(result, expected)


def test_local_convolution_agrees_with_chainer(tmp_path):
    stock = chainer.links.LocalConvolution2D(3, 4, (7, 6), (3, 2), initial_bias=1)
    chainer.serializers.save_npz(tmp_path / "link.npz", stock)
    ours = L.LocalConvolutionND(2, None, 4, ksize=(3, 2))
    chainer.serializers.load_npz(tmp_path / "link.npz", ours)
    x = np.random.default_rng(0).standard_normal((2, 3, 7, 6), "f")
    assert_close(ours(x).array, stock(x).array)
    W = stock.W[:, ::2, ::2]
    assert_close(
        F.local_convolution_nd(x, W, stride=2).array,
        chainer.functions.local_convolution_2d(x, W, stride=2).array,
    )


@on_each_device
def test_local_links_train(backend):
    np.random.seed(0)
    model = chainer.Sequential(
        L.LocalConvolutionND(2, None, 8, ksize=2, stride=2),
        L.LocalDeconvolutionND(2, 8, 1, 3, 2, 2, nobias=True),
    )
    model.to_device(backend.chainer_device)
    optimizer = chainer.optimizers.Adam(0.03).setup(model)
    (x,) = backend.send(np.random.standard_normal((16, 1, 6, 6)).astype("f"))
    assert 0.2 < model[0](x).array.std() < 5
    for _ in range(60):
        optimizer.update(lambda: chainer.functions.mean_squared_error(model(x), x))
    assert abs(model(x).array - x).mean() < 0.1


def test_local_bias_by_channel_and_empty_arrays():
    x, W, b = np.ones((2, 0, 3), "f"), np.ones((2, 2, 0, 2)), np.array([1.0, 2.0])
    y, gx, gW, gb = forward_backward(x, W, b, np.ones((2, 2, 2), "f"), F.local_convolution_nd)
    assert (y.tolist(), gb.tolist()) == ([[[1, 1], [2, 2]]] * 2, [4, 4])
    assert (gx.shape, gW.shape) == (x.shape, W.shape)


@on_each_device
@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_pooling_and_unpooling(backend, seed, noisy):
    layer, random = small_layer(seed), np.random.default_rng(seed)
    x = random.integers(-9, -5, layer.shapes[3]).astype(DTYPES[seed % 3])  # with many ties
    noise = random.choice([0.5, 1, 2], x.shape).astype(x.dtype) if noisy else None
    scores, best = x * noise if noisy else x, np.full((*x.shape[:2], *layer.size), -np.inf)
    values, switches = np.zeros(best.shape), np.zeros(best.shape, int)
    for pixel, _, fine in pairs(layer):
        wins = scores[(..., *fine)] > best[(..., *pixel)]
        flat = np.ravel_multi_index(fine, layer.outsize) if fine else 0
        for array, new in (best, scores[(..., *fine)]), (values, x[(..., *fine)]), (switches, flat):
            array[(..., *pixel)] = np.where(wins, new, array[(..., *pixel)])
    spread = np.zeros(x.shape)
    for index in np.ndindex(*values.shape):
        spread.reshape(*x.shape[:2], -1)[(*index[:2], switches[index])] += values[index]
    sent, noise = backend.send(x, noise)
    y, found = F.max_pooling_with_switches_nd(
        sent, layer.kernel, layer.stride, layer.pad, False, noise
    )
    assert (y.dtype, found.dtype) == (x.dtype, "int64")
    assert (y.array.tolist(), found.tolist()) == (values.tolist(), switches.tolist())
    assert_close(F.max_unpooling_nd(y, found, layer.outsize).array, spread)


@pytest.mark.parametrize(("ksize", "stride", "pad"), [(2, None, 0), (3, 2, 1), ((2, 3, 4), 2, 0)])
def test_pooling_agrees_with_chainer(ksize, stride, pad):
    x = np.random.default_rng(0).standard_normal((2, 3, 7, 8, 9), "f")
    y, _ = F.max_pooling_with_switches_nd(x, ksize, stride, pad)
    assert (y.array == chainer.functions.max_pooling_nd(x, ksize, stride, pad).array).all()


@on_each_device
def test_pooling_at_the_extremes(backend):
    (x,) = backend.send(np.array([[[-np.inf, 1, np.nan, 3, -np.inf]]]))
    assert F.max_pooling_with_switches_nd(x, 2, pad=1)[1].tolist() == [[[0, 2, 3]]]
    y, switches = F.max_pooling_with_switches_nd(x[:0], 2)
    assert F.max_unpooling_nd(y, switches, 5).shape == (0, 1, 5)


@pytest.mark.one_in(5)
@pytest.mark.parametrize("seed", range(15))
def test_response_normalization(backend, seed):
    layer, size = small_layer(seed), 1 + seed % 4
    x = (layer.arrays()[0] * 300).astype(DTYPES[seed % 3])
    expected = x.astype(float)
    for pixel in np.ndindex(*layer.size):
        window = [slice(max(i - size // 2, 0), i - size // 2 + size) for i in pixel]
        squares = x[(..., *window)].astype(float).reshape(*x.shape[:2], -1) ** 2
        expected[(..., *pixel)] *= (1 + 1e-4 * squares.sum(2)) ** -0.75
    y = F.response_normalization_nd(*backend.send(x), size, np.float64(1e-4), 0.75)
    assert y.dtype == x.dtype
    assert_close(y.array, expected)


SWITCHES = np.arange(24).reshape(2, 2, 3, 2) % 4
DIFFERENTIABLE = {
    "local convolution": (
        lambda *v: F.local_convolution_nd(*v, 2, 1),
        [(2, 2, 4), (3, 2, 2, 3), (3, 2)],
    ),
    "local deconvolution": (
        lambda *v: F.local_deconvolution_nd(*v, 2),
        [(2, 2, 2), (2, 2, 3, 3), 3],
    ),
    "pooling": (lambda x: F.max_pooling_with_switches_nd(x, 3, 2)[0], [(2, 2, 5, 4)]),
    "unpooling": (lambda y: F.max_unpooling_nd(y, SWITCHES, (2, 3)), [SWITCHES.shape]),
    "normalisation": (lambda x: F.response_normalization_nd(x, (2, 3), 0.5, 0.75), [(2, 2, 3, 4)]),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives(name):
    function, shapes = DIFFERENTIABLE[name]
    random = np.random.default_rng(0)
    inputs, directions = ([random.standard_normal(shape) for shape in shapes] for _ in range(2))
    gy, limits = random.standard_normal(function(*inputs).shape), {"eps": 1e-6, "rtol": 1e-5}
    chainer.gradient_check.check_backward(function, inputs, gy, **limits)
    chainer.gradient_check.check_double_backward(
        lambda *given: function(*given) ** 2, inputs, gy, directions, **limits
    )


X = np.ones((1, 2, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.local_convolution_nd(X, np.ones((3, 2, 2))), r"must be \(c_out, l..., c_in"),
        (lambda: F.local_convolution_nd(X, np.ones((3, 2, 2, 2))), r"must be \(3, 3, 2, 2\)"),
        (lambda: F.local_deconvolution_nd(X, np.ones((2, 3, 1, 2))), r"must be \(2, 4, 1, 2\)"),
        (lambda: F.local_deconvolution_nd(X, np.ones((2, 4, 1, 2)), X[0]), r"b has shape \(2, 4\)"),
        (lambda: F.local_convolution_nd(X.astype(int), X), "x has dtype int"),
        (lambda: F.max_pooling_with_switches_nd(X, 0), "ksize=0"),
        (lambda: F.max_pooling_with_switches_nd(X, 2, pad=2), "pad=2: must be less than ksize"),
        (lambda: F.max_pooling_with_switches_nd(X, 2, noise=X[0]), r"noise has shape \(2, 4\)"),
        (lambda: F.max_pooling_with_switches_nd(X.astype(int), 2), "x has dtype int"),
        (lambda: F.max_unpooling_nd(X, X.astype(int) * 5, 5), "index 5: .* from 0 to 4"),
        (lambda: F.max_unpooling_nd(X, -X.astype(int), 5), "index -1"),
        (lambda: F.max_unpooling_nd(X, X, 5), "must be an array of integers"),
        (lambda: F.max_unpooling_nd(X, [1], 5), "switches is a list"),
        (lambda: F.max_unpooling_nd(X, X[0].astype(int), 5), r"switches has shape \(2, 4\)"),
        (lambda: F.max_unpooling_nd(X, X.astype(int), X.shape), "outsize="),
        (lambda: F.response_normalization_nd(X, 0, 1, 1), "size=0"),
        (lambda: F.response_normalization_nd(X, 3, "1", 1), "scale='1'"),
        (lambda: F.response_normalization_nd(X, 3, 1, np.inf), "power=inf"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InvalidType, match=message):
        call()
