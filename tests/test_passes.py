"""Every back end, and every candidate of each, against the reference."""

import itertools

import numpy as np
import pytest
from layers import TABLE, check_candidates, check_layer, random_layer

from chainer_deconv import ops
from chainer_deconv.backends import columns, registry
from chainer_deconv.config import Settings

DTYPES = ["float16", "float32", "float64"]
SEEDS = range(60)


def offered_by(backend):
    return lambda problem: registry.load(backend.name).candidates(problem, Settings())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TABLE)
def test_table(backend, name, dtype):
    check_layer(backend, TABLE[name], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TABLE)
def test_every_candidate(backend, name, dtype):
    layer = TABLE[name]
    counts = check_candidates(backend, layer, dtype, offered_by(backend))
    beyond_cudnn = len(layer.size) > 3 or name == "vast dilation"
    assert all(counts) or (backend.name == "cudnn" and beyond_cudnn)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_candidate_on_random_layers(backend, seed):
    counts = check_candidates(backend, random_layer(seed), DTYPES[seed % 3], offered_by(backend))
    assert all(counts) or backend.name == "cudnn"


@pytest.mark.parametrize("backend", ["numpy", "cupy"], indirect=True)
@pytest.mark.parametrize("seed", SEEDS)
def test_columns_in_small_blocks(backend, seed):
    def in_small_blocks(problem):
        return [columns.candidate(problem, block_bytes=3000 << seed % 4)]

    assert all(check_candidates(backend, random_layer(seed), DTYPES[seed % 3], in_small_blocks))


@pytest.mark.parametrize("seed", SEEDS[:20])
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
