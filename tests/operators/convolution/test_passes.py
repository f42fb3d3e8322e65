"""Every back end, and every candidate of each, against the reference."""

import itertools

import numpy as np
import pytest
from layers import DEEP, HALF_PADDED, TABLE, check_candidates, check_layer, offered_by, random_layer

from chainer_deconv import ops
from chainer_deconv.operators.convolution import columns

DTYPES = ["float16", "float32", "float64"]
SEEDS = range(60)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TABLE)
@pytest.mark.one_in(6)
def test_table(backend, name, dtype):
    check_layer(backend, TABLE[name], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TABLE)
@pytest.mark.one_in(4)
def test_every_candidate(backend, name, dtype):
    layer = TABLE[name]
    counts = check_candidates(backend, layer, dtype, offered_by(backend.name))
    beyond_cudnn = len(layer.size) > 3 or name == "vast dilation"
    assert all(counts) or (backend.name == "cudnn" and beyond_cudnn)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.one_in(5)
def test_every_candidate_on_random_layers(backend, seed):
    layer = random_layer(seed)
    counts = check_candidates(backend, layer, DTYPES[seed % 3], offered_by(backend.name), seed)
    assert all(counts) or (backend.name == "cudnn" and len(layer.size) > 3)


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("name", DEEP)
@pytest.mark.one_in(2)
def test_every_candidate_on_long_sums(backend, name, dtype):
    assert all(check_candidates(backend, DEEP[name], dtype, offered_by(backend.name), epilogue=2))


@pytest.mark.parametrize("number", range(len(HALF_PADDED)))
@pytest.mark.one_in(2)
def test_every_candidate_on_half_pads(backend, number):
    given = HALF_PADDED[number], DTYPES[number % 2], offered_by(backend.name)
    assert all(check_candidates(backend, *given, epilogue=number)) or backend.name == "cudnn"


@pytest.mark.parametrize("function", [ops.deconvolution, ops.convolution])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"activation": "relu"}, [0, 0, 5, np.nan]),
        ({"activation": "leaky_relu"}, [-np.inf, -1, 5, np.nan]),
        ({"activation": "leaky_relu", "slope": 2}, [-np.inf, -10, 5, np.nan]),
    ],
)
def test_activation(backend, function, options, expected):
    x, W = backend.send(np.array([-np.inf, -5, 5, np.nan]).reshape(4, 1, 1), np.ones((1, 1, 1)))
    np.testing.assert_array_equal(function(x, W, **options).ravel().tolist(), expected)


def test_activation_of_the_bias_alone(backend):
    x, W, b = backend.send(np.ones((1, 0, 1)), np.ones((0, 2, 1)), np.array([-1.0, 1.0]))
    assert ops.deconvolution(x, W, b, activation="relu").ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "tanh"}, "activation='tanh': must be"),
        ({"slope": 0.1}, "slope=0.1: only"),
        ({"activation": "leaky_relu", "slope": np.nan}, "slope=nan: must be a finite"),
    ],
)
def test_bad_activation(options, message):
    with pytest.raises(ValueError, match=message):
        ops.convolution(np.ones((1, 1, 1)), np.ones((1, 1, 1)), **options)


@pytest.mark.parametrize("backend", ["numpy", "cupy"], indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
def test_columns_in_small_blocks(backend, seed):
    def in_small_blocks(problem):
        return [columns.candidate(problem, block_bytes=3000 << seed % 4)]

    assert all(check_candidates(backend, random_layer(seed), DTYPES[seed % 3], in_small_blocks))


@pytest.mark.parametrize("seed", SEEDS[:20])
@pytest.mark.one_in(10)
def test_the_passes_are_one_trilinear_form(backend, seed):
    layer = random_layer(1000 + seed)
    x, W, _, y = backend.send(*layer.arrays("float64"))
    steps = {"stride": layer.stride, "dilate": layer.dilate, "groups": layer.groups}
    # With the trailing pad adjusted, the convolution of y has the size of x.
    covered = [(p[0], max(p[1] - e, 0)) for p, e in zip(layer.pad, layer.extra, strict=True)]
    forms = [
        (ops.deconvolution(x, W, **layer.options) * y).sum(),
        (ops.convolution(y, W, pad=covered, **steps) * x).sum(),
        (ops.filter_gradient(x, y, layer.kernel, pad=layer.pad, **steps) * W).sum(),
    ]
    for one, other in itertools.pairwise(forms):
        assert float(one) == pytest.approx(float(other), rel=1e-9, abs=1e-9)


def test_kernel_is_not_flipped(backend):
    x, W = backend.send(np.ones((1, 1, 1), "f"), np.array([[[1, 2, 3]]], "f"))
    assert ops.deconvolution(x, W).tolist() == [[[1, 2, 3]]]
