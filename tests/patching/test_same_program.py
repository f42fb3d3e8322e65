"""A patched program is the same program: also one that changes Chainer, or does odd things."""

import functools
import sys

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
import random_programs
from chainer.functions.activation.relu import ReLU, ReLUGrad2
from chainer.functions.connection.convolution_2d import Convolution2DFunction, Convolution2DGradW
from chainer.functions.normalization.batch_normalization import GeneralBatchNormalizationImpl
from chainer.optimizers.sgd import SGDRule
from programs import python
from reference import assert_close

import chainer_deconv
import chainer_deconv.functions as ours
from chainer_deconv.graph import private

X = np.random.default_rng(0).standard_normal((2, 4, 9, 10))


@pytest.fixture(autouse=True)
def _unpatch():
    yield
    chainer_deconv.unpatch()


@pytest.mark.parametrize("seed", range(120))
def test_random_programs(seed):
    random_programs.check(seed)


def train():
    np.random.seed(0)
    with chainer.using_config("dtype", "float64"):
        layers = (
            L.Convolution2D(4, 4, 3),
            F.relu,
            L.BatchNormalization(4),
            ours_layer,
            L.Convolution2D(4, 2, 1),
        )
        optimizer = chainer.optimizers.SGD().setup(model := chainer.Sequential(*layers))
    optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
    for _ in range(2):
        optimizer.update(lambda: F.sum(model(X) ** 2) / 100)
    return np.concatenate([each.array.ravel() for each in model.params()])


def ours_layer(h):
    return ours.deconvolution_nd(h, np.eye(4).reshape(4, 4, 1, 1))


def doubling(stock):
    """Of the first thing that it gives."""

    @functools.wraps(stock)
    def method(*arguments, **named):
        first, *others = stock(*arguments, **named)
        return first * 2, *others

    return method


def twice(stock):
    return lambda *arguments: [stock(*arguments), stock(*arguments)][0]


REPLACED = [
    (ReLU, "backward", doubling),
    (ReLU, "forward_cpu", doubling),
    (ReLUGrad2, "forward_cpu", doubling),
    (Convolution2DFunction, "_forward_cpu_core", doubling),
    (Convolution2DGradW, "_forward_cpu_core", doubling),
    (GeneralBatchNormalizationImpl, "backward", doubling),
    (ours.DeconvolutionND, "forward", doubling),
    (ours.DeconvolutionND, "backward", doubling),
    (
        chainer.FunctionNode,
        "get_retained_inputs",
        lambda stock: lambda n: tuple(x * 0.5 for x in stock(n)),
    ),
    (SGDRule, "update_core_cpu", twice),
    (chainer.UpdateRule, "update", twice),
    (chainer.Parameter, "update", twice),
    (
        chainer.Parameter,
        "cleargrad",
        lambda stock: lambda self: setattr(self, "grad", self.array * 1),
    ),
    (chainer.GradientMethod, "update", twice),
    (chainer.optimizer_hooks.WeightDecay, "__call__", twice),
]


@pytest.mark.parametrize("is_before", [True, False], ids=["before", "after"])
@pytest.mark.parametrize(
    ("owner", "name", "change"), REPLACED, ids=[f"{o.__name__}.{n}" for o, n, _ in REPLACED]
)
def test_a_replaced_method_runs(kernels, owner, name, change, is_before):
    plain = train()
    with pytest.MonkeyPatch.context() as program:
        program.setattr(owner, name, change(getattr(owner, name)))
        wanted = train()
    assert abs(wanted - plain).max() > 1e-6
    with pytest.MonkeyPatch.context() as program:
        if is_before:
            program.setattr(owner, name, change(getattr(owner, name)))
        chainer_deconv.patch()
        if not is_before:
            train()  # Its plans are made.
            program.setattr(owner, name, change(getattr(owner, name)))
        assert_close(train(), wanted, 1e-10)
        chainer_deconv.unpatch()
        assert_close(train(), wanted, 1e-10)
    with chainer_deconv.patch():
        kernels.clear()
        assert_close(train(), plain, 1e-10)
    assert {"relu_gradient", "filter gradient", "sgd"} <= set(kernels)


def test_the_log_names_the_method_and_other_layers_stay_fast(kernels, caplog, monkeypatch):
    caplog.set_level("INFO", "chainer_deconv")
    monkeypatch.setattr(ReLU, "backward", doubling(ReLU.backward))
    with chainer_deconv.patch():
        train()
    assert "ReLU stays with Chainer: the program has replaced ReLU.backward" in caplog.messages
    assert "convolution" in kernels and "relu" not in kernels


def test_a_method_of_one_object(kernels):
    with chainer_deconv.patch():
        y = F.relu(x := chainer.Variable(X))
        y.creator.backward, y.grad = lambda indexes, gradients: gradients, X
        y.backward()
        optimizer = chainer.optimizers.SGD().setup(model := L.Linear(2, 2).repeat(4))
        model[1].b.update_rule.update_core_cpu = lambda parameter: parameter.array.fill(7)
        optimizer.update()
    assert (x.grad == X).all() and model[1].b.array.tolist() == [7, 7]


def test_a_missing_private_name_is_found_before_anything_is_patched(monkeypatch):
    monkeypatch.delattr(chainer.variable, "_check_grad_type")
    monkeypatch.setattr(private, "check", private.check.__wrapped__)
    with pytest.raises(ImportError, match=r"lacks chainer\.variable\._check_grad_type"):
        chainer_deconv.patch()
    assert not chainer_deconv.patching.patched()


def both_ways(program):
    wanted = program()
    with chainer_deconv.patch():
        return program(), wanted


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (F.linear, [(4, 1024), (1024, 1024)]),
        (F.convolution_2d, [(2, 4, 40, 40), (4, 4, 3, 3)]),
        (F.mean_squared_error, [(400, 400)] * 2),
        (F.mean_absolute_error, [(400, 400)] * 2),
    ],
)
def test_grad_of_inputs_that_need_none(layer, shapes):
    def program():
        random = np.random.default_rng(0)
        inputs = [
            chainer.Variable(random.standard_normal(s, "f"), requires_grad=bool(i))
            for i, s in enumerate(shapes)
        ]
        return chainer.grad([F.sum(layer(*inputs))], inputs)

    for found, wanted in zip(*both_ways(program), strict=True):
        assert_close(found.array, wanted.array, 1e-4)


@pytest.mark.parametrize("place", [(0, 25), (31, 3), (0, 24), (0, 0), (30, 24), (7, 8)])
@pytest.mark.parametrize(
    ("channels", "stride", "groups"), [(4, 2, 1), (4, 1, 1), (64, 1, 1), (32, 2, 32)]
)
def test_a_nan_reaches_only_the_taps_that_meet_it(channels, stride, groups, place):
    def program():
        x = np.ones((2, channels, 32, 26), "f")
        x[(0, 0, *place)] = np.nan
        W = chainer.Variable(np.ones((channels, channels // groups, 3, 3), "f"))
        y = F.convolution_2d(x, W, stride=stride, groups=groups)
        y.grad = np.ones(y.shape, "f")
        y.backward()
        return np.isnan(W.grad)

    np.testing.assert_array_equal(*both_ways(program))


def test_a_shared_gradient_under_loss_scaling():
    def program():
        link = chainer.ChainList(*[L.Bias(0, (3,)) for _ in range(8)])
        optimizer = chainer.optimizers.SGD(1).setup(link)
        optimizer.loss_scaling(scale=128)
        optimizer.update(lambda: F.sum(functools.reduce(lambda a, b: a + b, link.params()) * 2))
        return [each.array for each in link.params()]

    np.testing.assert_array_equal(*both_ways(program))


def test_tied_arrays_are_updated_in_order():
    def program():
        link = chainer.ChainList(*[L.Bias(0, (3,)) for _ in range(8)])
        link[4].b.array = link[1].b.array = np.ones(3, "f")
        optimizer = chainer.optimizers.SGD(0.5).setup(link)
        link[1].b.update_rule.add_hook(chainer.optimizer_hooks.WeightDecay(1))
        optimizer.update(lambda: F.sum(F.stack([*link.params()]) * 2))
        return link[1].b.array

    np.testing.assert_array_equal(*both_ways(program))


@pytest.mark.parametrize(
    "layer", [F.relu, F.tanh, lambda x: F.max_pooling_2d(x, 2), lambda x: x + x]
)
def test_an_input_that_changes_its_shape_before_the_backward_pass(kernels, layer):
    def program():
        y = layer(x := chainer.Variable(X))
        x.array, y.grad = X[:1], y.array
        try:
            y.backward()
        except ValueError:
            return "refused"
        return x.grad.shape

    found, wanted = both_ways(program)
    assert found == wanted


@pytest.mark.skipif(sys.platform != "linux", reason="it asks the C library")
def test_threads_follow_the_callers_rounding():
    """Flushing to zero is a bit of the same register, but the C library has no call for it."""
    code = """
        import ctypes, platform, numpy as np
        from chainer_deconv import ops
        x, W = np.ones((8, 1, 400, 400), "f"), np.full((1, 1, 1, 1), 1e-9, "f")
        sums = lambda: bool(ops.convolution(x, W, np.ones(1, "f")).min() > 1)
        before = sums()
        ctypes.CDLL("libm.so.6").fesetround(0x800 if platform.machine() == "x86_64" else 0x400000)
        print(before, all(sums() for _ in range(20)))
    """
    assert python(code, OMP_NUM_THREADS="4") == "False True"


def test_lazy_names_are_listed():
    assert {"patch", "tiled", "captured"} <= set(dir(chainer_deconv))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_replacements_end_in_any_order(order):
    from chainer_deconv.core.replacing import replace

    class Base:
        def name(self):
            return "stock"

    class Owner(Base):
        pass

    undos = [
        replace(Owner, "name", lambda stock, self, n=n: f"{n} {stock(self)}", -n) for n in (0, 1)
    ]
    assert Owner().name() == "0 1 stock"
    undos[order[0]]()
    assert Owner().name() == f"{order[1]} stock"
    undos[order[1]]()
    assert "name" not in vars(Owner)


def test_an_error_state_holds_for_small_arrays():
    with chainer_deconv.patch(), np.errstate(all="raise"), pytest.raises(FloatingPointError):
        chainer.Variable(np.ones(3)) / np.zeros(3)
