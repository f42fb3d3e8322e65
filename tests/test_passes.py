"""Every back end, and every candidate of each, against the reference."""

import itertools

import numpy as np
import pytest
import reference
from layers import TABLE, check_layer, random_layer
from reference import assert_close

from chainer_deconv import ops
from chainer_deconv.arguments import parse_options
from chainer_deconv.backends import columns, registry
from chainer_deconv.backends.base import Problem, Refusal
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Pass, deconvolution_geometry

DTYPES = ["float16", "float32", "float64"]
SEEDS = range(60)


def check_candidates(backend, layer, dtype, candidates_for):
    """Run all that build, into poisoned outputs. Returns how many ran for each pass."""
    x, W, b, y = layer.arrays(dtype)
    options = parse_options(len(layer.size), **layer.options)
    geometry = deconvolution_geometry(x.shape, W.shape, None, options)
    x_bias = np.linspace(-1, 1, layer.c_in).astype(dtype)
    counts = []
    for which, operands, expected in (
        (Pass.DECONVOLUTION, (x, W, b), reference.deconvolution(layer, x, W, b)),
        (Pass.CONVOLUTION, (y, W, x_bias), reference.convolution(layer, y, W, x_bias)),
        (Pass.FILTER_GRADIENT, (x, y, None), reference.filter_gradient(layer, x, y)),
    ):
        dtypes = (np.dtype(dtype),) * (3 if operands[2] is None else 4)
        counts.append(0)
        for name, plan in plans(candidates_for, Problem(which, geometry, dtypes, backend.device)):
            print(which.title, name)  # shown on failure
            out = backend.xp.full(expected.shape, np.nan, dtype)
            plan(*backend.send(*operands), out)
            assert_close(out, expected)
            counts[-1] += 1
    return counts


def plans(candidates_for, problem):
    try:
        candidates = candidates_for(problem)
    except Refusal:
        return
    for candidate in candidates:
        try:
            yield candidate.name, candidate.build()
        except Refusal:
            continue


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
