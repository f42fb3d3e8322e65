"""A call that is like an earlier one skips its planning. Any difference must be noticed."""

import copy
import pickle

import chainer
import chainer.functions as F
import numpy as np
import pytest
from chainer.functions.activation.relu import ReLU
from reference import assert_close

import chainer_deconv
from chainer_deconv.engine import dispatch

pytestmark = pytest.mark.usefixtures("kernels")
RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape) for shape in [(2, 4, 9, 10), (4, 4, 3, 3), 4])


def passes(layer, *arrays, frozen=()):
    inputs = [chainer.Variable(a, requires_grad=i not in frozen) for i, a in enumerate(arrays)]
    y = layer(*inputs)
    y.grad = np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape)
    y.backward()
    return [y.array, *(x.grad for x in inputs if x.requires_grad)]


def block(x, W, b):
    h = F.batch_normalization(F.convolution_2d(x, W, b, pad=1), b, b)
    return F.deconvolution_nd(F.concat([F.relu(h) + x, h], 2), W, b, 2)


def test_a_warm_step_plans_nothing(monkeypatch):
    with chainer_deconv.patch():
        passes(block, X, W, B), passes(block, X, W, B)
        monkeypatch.setattr(dispatch, "run", None)
        found = passes(block, X + 1, W, B)
    for pair in zip(found, passes(block, X + 1, W, B), strict=True):
        assert_close(*pair, 1e-9)


def pad(widths, **keywords):
    return lambda: passes(lambda x: F.pad(x, np.array(widths), "constant", **keywords), X)


VARIATIONS = {
    "attribute": [lambda s=s: passes(lambda x: F.leaky_relu(x, s), X) for s in (0.1, 0.2, -0.3)],
    "array as attribute": [
        lambda s=s: passes(lambda x: F.elu(x, np.array(s)), X) for s in (1.0, 2.0)
    ],
    "widths": [pad([1, 2]), pad([2, 1]), pad([2, 1], constant_values=3)],
    "sign of zero": [
        lambda c=c: [np.signbit((chainer.Variable(X) * c).array) * 1.0] for c in (0.0, -0.0)
    ],
    "dtype": [lambda d=d: passes(F.tanh, X.astype(d)) for d in "df"],
    "strides": [lambda x=x: passes(block, x, W, B) for x in (X, np.asfortranarray(X), X[::-1])],
    "frozen": [lambda f=f: passes(block, X, W, B, frozen=f) for f in ([0], [1], [])],
    "outsize": [
        lambda size=size: passes(lambda x, W: F.deconvolution_2d(x, W, None, 2, 0, size), X, W)
        for size in (None, (20, 22))
    ],
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_each_variation_has_its_own_plan(name):
    with chainer_deconv.patch():
        found = [call() for call in VARIATIONS[name] * 3]
    for results, call in zip(found, VARIATIONS[name] * 3, strict=True):
        for result, wanted in zip(results, call(), strict=True):
            assert result.dtype == wanted.dtype
            assert_close(result, wanted, 1e-5)


def test_a_forced_back_end_counts_in_both_passes(kernels):
    with chainer_deconv.patch():
        passes(F.relu, X)
        y = F.relu(chainer.Variable(X))
        y.grad = X
        kernels.clear()
        with chainer_deconv.using_backend("numpy"):
            y.backward(), F.relu(X)
    assert not kernels


def test_a_declined_call_is_logged_every_time(caplog):
    caplog.set_level("INFO", "chainer_deconv")
    with chainer_deconv.patch():
        for _ in range(3):
            F.leaky_relu(X, -1)
    assert caplog.messages == ["LeakyReLU stays with Chainer: its slope is not positive"] * 3


def test_a_method_that_the_program_replaces_is_called():
    """Guided backpropagation does that."""
    with chainer_deconv.patch(), pytest.MonkeyPatch.context() as program:
        passes(F.relu, X)
        program.setattr(ReLU, "backward", lambda node, _, gradients: (gradients[0] * 0 + 7,))
        assert (passes(F.relu, X)[1] == 7).all()
        program.setattr(ReLU, "forward_cpu", lambda node, inputs: (inputs[0] + 1,))
        assert (F.relu(X).array == X + 1).all()


def test_gradients_add_to_old_ones_and_follow_a_replaced_array():
    def gradients():
        x, weights = chainer.Variable(X), chainer.Parameter(W)
        for factor in 1, 2, 3:
            y = F.convolution_2d(x, weights)
            y.grad, weights.array = np.ones(y.shape), W * factor
            y.backward()
        return x.grad, weights.grad

    with chainer_deconv.patch():
        found = gradients()
    for pair in zip(found, gradients(), strict=True):
        assert_close(*pair, 1e-12)


def test_a_node_can_still_be_pickled_and_copied():
    node = ReLU()
    with chainer_deconv.patch():
        with chainer.no_backprop_mode():
            node.apply((X,))
        assert type(pickle.loads(pickle.dumps(node))) is type(copy.deepcopy(node)) is ReLU
        y = F.relu(x := chainer.Variable(X))
        y.grad = X
        y.backward()
    assert (x.grad == np.maximum(X, 0)).all()
