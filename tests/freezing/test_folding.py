"""Each pass shortens a trace where that is safe, and only there."""

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from reference import assert_close

from chainer_deconv.devices import CPU
from chainer_deconv.freezing import passes
from chainer_deconv.freezing.program import Memo, Program
from chainer_deconv.tracing import Input, Model

X = np.random.default_rng(0).standard_normal((2, 4, 9), "f")
COLUMN = np.float32([1, -2, 3, 0.5])[:, None]
DOWN = L.Convolution1D(4, 4, 3, pad=1, initial_bias=0.5)
UP = L.Deconvolution1D(4, 4, 4, 2, groups=2)
NORM = L.BatchNormalization(4, initial_avg_mean=0.3, initial_avg_var=2)


def titles(model, change, x=X):
    """After the pass, whose results must be the model's."""
    trace = change(Model(model).trace(CPU, Input(x.shape, x.dtype))).pruned()
    with chainer.using_config("train", False):
        assert_close(Program(trace, CPU)(x)[0], model(chainer.Variable(x)).array)
    return [step.operation.title.split()[0].strip(",") for step in trace.steps]


def padded(x, **options):
    return F.pad(x, [(0, 0), (0, 0), (2, 1)], **options)


def test_broadcasts():
    def model(x):
        return x * F.broadcast_to(F.sum(x, 2, keepdims=True), x.shape)

    assert titles(model, passes.skip_broadcasts) == ["sum", "multiply"]
    assert "broadcast" in titles(lambda x: -F.broadcast_to(x[:1], x.shape), passes.skip_broadcasts)


def test_constants():
    assert "inverse_deviation" in titles(NORM, lambda trace: trace)
    assert titles(NORM, lambda t: passes.fold_constants(t, Memo())) == ["subtract", "multiply_add"]


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: DOWN(padded(x, mode="constant")), 1),
        (lambda x: DOWN(padded(x, mode="constant", constant_values=1)), 2),
        (lambda x: DOWN(padded(x, mode="edge")), 2),
        (lambda x: UP(padded(x, mode="constant")), 2),
        (lambda x: UP(x)[..., 1:-3], 1),
        (lambda x: UP(x)[..., ::2], 2),
        (lambda x: UP(x)[:, 1:], 2),
    ],
)
def test_margins(model, count):
    assert len(titles(model, passes.absorb_margins)) == count


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: NORM(DOWN(x)), 1),
        (lambda x: NORM(UP(x)) * COLUMN + 2, 1),
        (lambda x: DOWN(x + 1), 2),  # The shift must not reach the padding.
        (lambda x: (y := DOWN(x)) * 2 + y, 3),
        (lambda x: DOWN(x) * np.arange(9, dtype="f"), 2),
    ],
)
def test_scales(model, count):
    def change(trace):
        return passes.fold_scales(passes.fold_constants(trace, Memo()), Memo())

    assert len(titles(model, change)) == count


@pytest.mark.parametrize(("dtype", "large"), [("e", 300.0), ("f", 1e30)])
def test_a_scale_that_would_overflow_the_weights_stays(dtype, large):
    W, x = np.full((1, 1, 1), large, dtype), np.full((1, 1, 3), 1 / large, dtype)
    found = titles(
        lambda x: F.convolution_1d(x, W) * large, lambda t: passes.fold_scales(t, Memo()), x
    )
    assert len(found) == 2


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: F.relu(DOWN(x)), 1),
        (lambda x: F.leaky_relu(x + x * x), 2),
        (lambda x: F.leaky_relu(F.leaky_relu(UP(x))), 2),
        (lambda x: F.relu(y := DOWN(x)) + y, 3),
        (lambda x: F.tanh(UP(x)), 1),
        (lambda x: F.elu(DOWN(x), 0.5) * 2, 2),
    ],
)
def test_activations(model, count):
    assert len(titles(model, passes.fuse_activations)) == count


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (lambda x: F.relu(x + DOWN(x)), 1),
        (lambda x: DOWN(x) * F.sigmoid(DOWN(x)), 2),
        (lambda x: F.convolution_1d(x, DOWN.W, pad=1) - x, 1),
        (lambda x: DOWN(x) + x[..., ::-1], 2),
        (lambda x: x - DOWN(x), 2),
        (lambda x: (y := DOWN(x)) + y, 2),
        (lambda x: F.relu(DOWN(x)) + x, 2),
        (lambda x: DOWN(x) + x[:1], 3),
    ],
)
def test_residuals(model, count):
    def change(trace):
        return passes.fuse_residuals(passes.fuse_activations(trace), CPU)

    assert len(titles(model, change)) == count


@pytest.mark.parametrize(("activation", "count"), [(F.relu, 1), (F.leaky_relu, 1), (F.tanh, 2)])
def test_norms(activation, count):
    norm = L.GroupNormalization(2, 4)
    assert len(titles(lambda x: activation(norm(x)), passes.rectify_norms)) == count


@pytest.mark.parametrize("factor", [1, 2, 3])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ksize": 3, "pad": 1}, ["deconvolution"]),
        ({"ksize": 4, "pad": 0}, ["deconvolution"]),
        ({"ksize": 1}, ["convolution", "unpooling"]),
        ({"ksize": 1, "pad": 1}, ["unpooling", "convolution"]),
        ({"ksize": 3, "stride": 2}, ["unpooling", "convolution"]),
    ],
)
def test_unpoolings(options, expected, factor):
    layer = L.Convolution1D(4, 3, initial_bias=0.5, **options)

    def model(x):
        return layer(F.unpooling_1d(x, factor, cover_all=False))

    assert titles(model, lambda trace: passes.absorb_unpoolings(trace, Memo())) == expected


@pytest.mark.parametrize(("mean", "count"), [(0.3, 1), (1000, 2)])
def test_batch_norm_by_itself(mean, count):
    def change(trace):
        return passes.join_scales(passes.fold_constants(trace, Memo()), Memo())

    norm = L.BatchNormalization(4, initial_avg_mean=mean, initial_avg_var=2)
    assert len(titles(norm, change, X + np.float32(mean))) == count


def test_all_sizes_share_the_packed_weights():
    model, memo = Model(DOWN), Memo()
    traces = [
        passes.keep_weights(model.trace(CPU, Input((1, 4, n), X.dtype)), memo) for n in (5, 6)
    ]
    assert traces[0].steps[0].operation.store is traces[1].steps[0].operation.store is not None
