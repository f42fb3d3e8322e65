"""Whole small models train to the same weights, patched or not."""

import contextlib
import io

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import optimizer_hooks, optimizers, serializers
from reference import assert_close

import chainer_deconv


class Segmenter(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.first, self.norm = L.Convolution2D(2, 8, 3, 1, 1, True), L.BatchNormalization(8)
            self.second, self.groups = L.Convolution2D(8, 8, 3, 1, 1), L.GroupNormalization(2, 8)
            self.grow, self.score = L.Deconvolution2D(8, 4, 4, 2, 1), L.Convolution2D(20, 2, 1)

    def scores(self, x):
        skip = F.relu(self.norm(self.first(x)))
        h = F.elu(self.groups(self.second(F.max_pooling_2d(skip, 2))))
        context = F.unpooling_2d(F.average_pooling_2d(h, 4), 8, cover_all=False)
        return self.score(F.concat([skip, self.grow(h), context]))

    def forward(self, x):
        return F.softmax_cross_entropy(F.dropout(self.scores(x), 0.1), (x[:, 0] > 0).astype("i"))


class Upscaler(chainer.Chain):
    """Its loss has a gradient penalty."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.first, self.norm = L.Convolution2D(2, 8, 3, nobias=True), L.BatchNormalization(8)

    def forward(self, x):
        small = chainer.Variable(x[:, :, ::2, ::2].copy())
        h = F.leaky_relu(self.norm(self.first(F.pad(small, [[0, 0]] * 2 + [[1, 1]] * 2, "edge"))))
        y = F.tanh(F.depth2space(h, 2)) + F.unpooling_2d(F.sigmoid(small), 2, cover_all=False)
        (slope,) = chainer.grad([F.sum(y * y)], [small], enable_double_backprop=True)
        return F.mean_squared_error(y, x) + F.mean_absolute_error(y, x) + F.mean(slope * slope) / 9


OPTIMIZERS = {
    "sgd": optimizers.SGD,
    "momentum_sgd": optimizers.MomentumSGD,
    "rmsprop": lambda: optimizers.RMSprop(1e-3, eps=1e-3),
    "rmsprop_with_eps_inside": lambda: optimizers.RMSprop(1e-3, eps=1e-3, eps_inside_sqrt=True),
    "adam": optimizers.Adam,
    "adam, with decay": lambda: optimizers.AdamW(eta=0.5, weight_decay_rate=0.01),
    "adam, bounded": lambda: optimizers.AdaBound(gamma=0.1),
    "amsgrad": optimizers.AMSGrad,
}


def start(model, name):
    np.random.seed(0)
    optimizer = OPTIMIZERS[name]().setup(model())
    optimizer.add_hook(optimizer_hooks.WeightDecay(1e-3))
    return optimizer


def train(optimizer, steps, is_patched):
    with chainer_deconv.patch() if is_patched else contextlib.nullcontext():
        for _ in range(steps):
            np.random.seed(optimizer.t)
            x = np.random.standard_normal((4, 2, 16, 16)).astype(chainer.get_dtype())
            optimizer.update(optimizer.target, x)
    return optimizer


def state(optimizer):
    serializer = serializers.DictionarySerializer()
    serializer["optimizer"].save(optimizer), serializer["model"].save(optimizer.target)
    return serializer.target


def assert_same(found, wanted, tolerance):
    assert state(found).keys() == state(wanted).keys()
    for result, expected in zip(state(found).values(), state(wanted).values(), strict=True):
        assert result.dtype == expected.dtype
        assert_close(result, expected, tolerance)


@pytest.mark.parametrize(
    ("model", "name", "steps"),
    [(Segmenter, "adam", 50), (Upscaler, "momentum_sgd", 50)]
    + [(Segmenter, name, 4) for name in OPTIMIZERS],
)
def test_in_float64_with_a_snapshot_halfway(kernels, model, name, steps):
    with chainer.using_config("dtype", "float64"):
        wanted, half = train(start(model, name), steps, False), start(model, name)
        np.savez(file := io.BytesIO(), **state(train(half, steps // 2, True)))
        file.seek(0)
        serializers.load_npz(file, (resumed := start(model, name)).target, "model/")
        file.seek(0)
        serializers.load_npz(file, resumed, "optimizer/")
        assert_same(train(resumed, steps // 2, True), wanted, 1e-9)
    assert name.partition(",")[0] in kernels


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_gpu_updates_as_stock_does_on_the_cpu(kernels, name):
    found = []
    for device, families in (0, None), (-1, []):
        with chainer.using_config("dtype", "float64"), chainer_deconv.patch(only=families):
            optimizer = start(lambda: L.Linear(30, 20, initial_bias=1), name)
            optimizer.target.to_device(device)
            optimizer.loss_scaling(scale=8)
            for step in range(4):
                x = optimizer.target.device.send(np.random.default_rng(step).random((20, 30)))
                optimizer.update(F.mean_squared_error, optimizer.target.W, x)
        found.append(optimizer)
    assert_same(*found, 1e-9)
    assert kernels.count("divide") == 4 and name.partition(",")[0] in kernels


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_an_update_of_chainers_own_does_not_count_as_a_replaced_method(kernels, name):
    optimizer = OPTIMIZERS[name]().setup(L.Linear(3, 2).to_device(0))
    for families in [], None:
        with chainer_deconv.patch(only=families):
            optimizer.update(F.sum, optimizer.target.W)
    assert name in kernels


def test_gradients_that_are_replaced_or_broadcast(kernels):
    def replace(optimizer):
        gradient = optimizer.target[0].W.grad_var
        gradient.array = gradient.array * 3
        optimizer.target[1].b.grad = np.broadcast_to(0.5, (3,))

    found = []
    for families in None, []:
        with chainer.using_config("dtype", "float64"), chainer_deconv.patch(only=families):
            found.append(optimizer := start(lambda: L.Linear(3, 3).repeat(3), "momentum_sgd"))
            optimizer.add_hook(replace)
            optimizer.update(lambda link: F.sum(link(np.ones((2, 3))) ** 2), optimizer.target)
    assert_same(*found, 1e-9)
    assert kernels.count("momentum_sgd") == 1


def test_links_that_share_a_parameter(kernels):
    def model():
        first = L.Linear(3, 3)
        return chainer.Sequential(first, first.copy("share"), chainer.Sequential(first))

    found = []
    for families in None, []:
        with chainer.using_config("dtype", "float64"), chainer_deconv.patch(only=families):
            found.append(optimizer := start(model, "adam"))
            for _ in range(3):
                optimizer.update(
                    lambda link, x: F.sum(link(x) ** 2), optimizer.target, x=np.ones((2, 3))
                )
    assert_same(*found, 1e-9)
    assert "adam" in kernels


def test_a_rule_with_a_hook_and_a_rate_of_its_own(kernels):
    found = []
    for is_patched in True, False:
        with chainer.using_config("dtype", "float64"):
            rule = (optimizer := start(Segmenter, "adam")).target.first.W.update_rule
            rule.add_hook(optimizer_hooks.GradientHardClipping(-1e-3, 1e-3))
            rule.hyperparam.alpha, optimizer.target.score.W.update_rule.enabled = 0.1, False
            found.append(train(optimizer, 3, is_patched))
    assert_same(*found, 1e-9)
    assert (
        kernels.count("adam") == 3 * 3
    )  # That rule, and those on either side of the one that is off.


def taking_turns(case, xp=np):
    """Every other parameter is of another kind."""
    model = chainer.ChainList(*[L.Bias(shape=(5,)) for _ in range(8)])
    for index, parameter in enumerate(model.params()):
        parameter.array = np.full(5, index + 1, "e" if case == "dtype" and index % 2 else "f")
    optimizer = optimizers.MomentumSGD(0.1).setup(model.to_device(-1 if xp is np else 0))
    for index, parameter in enumerate(model.params()):
        parameter.grad = xp.ones_like(parameter.array)
        parameter.update_rule.enabled = not (case == "off" and index % 2)
        if case == "decay" and index % 2:
            parameter.update_rule.add_hook(optimizer_hooks.WeightDecay(0.5))
    return optimizer


@pytest.mark.parametrize(("case", "launches"), [("dtype", 2), ("off", 1), ("decay", 1)])
def test_parameters_that_take_turns_share_launches(backend, kernels, case, launches):
    found, wanted = taking_turns(case, backend.xp), taking_turns(case)
    wanted.update()
    with chainer_deconv.using_backend(None), chainer_deconv.patch():
        found.update()
    assert_same(found, wanted, 1e-3)
    by_themselves = 4 * (case == "decay" and backend.xp is np)
    assert kernels.count("momentum_sgd") == launches + by_themselves


@pytest.mark.parametrize("case", ["dtype", "off", "decay"])
def test_a_hook_of_the_program_sees_the_updates_in_order(kernels, case):
    def seen():
        values, parameters = [], [*(optimizer := taking_turns(case)).target.params()]
        parameters[4].update_rule.add_hook(
            lambda *_: values.extend(float(each.array[0]) for each in parameters), "look"
        )
        optimizer.update()
        return values

    with chainer_deconv.patch():
        found = seen()
    assert found == pytest.approx(seen(), 1e-3)


def test_a_parameter_without_an_array_among_those_that_take_turns(kernels):
    found = []
    for families in None, []:
        (model := taking_turns("dtype").target).append(lazy := L.Linear(None, 3))
        lazy.cleargrads()
        with chainer_deconv.patch(only=families):
            optimizers.SGD().setup(model).update()
        found.append(np.concatenate([link.b.array for link in model]))
    assert_close(*found, 1e-3)


def test_tied_parameters_that_take_turns_keep_their_order(kernels):
    found = []
    for families in None, []:
        found.append(optimizer := taking_turns("decay"))
        optimizer.target[2].b.array = optimizer.target[1].b.array
        with chainer_deconv.patch(only=families):
            optimizer.update()
    assert_same(*found, 1e-6)


@pytest.mark.parametrize("has_master", [True, False])
@pytest.mark.parametrize("scale", [None, 64, "dynamic"])
@pytest.mark.parametrize("name", ["momentum_sgd", "adam", "rmsprop"])
def test_float16_weights(kernels, name, scale, has_master):
    found = []
    for is_patched in True, False:
        random = np.random.default_rng(0)
        with chainer.using_config("dtype", chainer.mixed16):
            optimizer = start(lambda: L.Linear(30, 20), name)
        optimizer.use_fp32_update(has_master)
        if scale:
            optimizer.loss_scaling(scale=None if scale == "dynamic" else scale)
        with chainer_deconv.patch(only="update" if is_patched else []):
            for step in range(6):
                x = random.uniform(1, 2, (20, 30)).astype("e")
                overflows = step == 3 and scale == "dynamic"
                x[0, 0] = np.inf if overflows else 1
                with pytest.warns(UserWarning) if overflows else contextlib.nullcontext():
                    optimizer.update(lambda link, x: F.sum(link.W * x), optimizer.target, x)
        found.append(optimizer)
    assert_same(*found, 5e-3)
    assert found[0]._loss_scale == found[1]._loss_scale and name in kernels


def test_static_graph(kernels):
    class Static(Segmenter):
        def __init__(self):
            super().__init__()
            del self.groups  # Chainer's cannot run twice on one node.
            self.groups = F.tanh

        scores = chainer.static_graph(Segmenter.scores)

        def forward(self, x):
            return F.mean_squared_error(self.scores(chainer.Variable(x)), x)

    with chainer.using_config("dtype", "float64"):
        found, wanted = (train(start(Static, "sgd"), 4, each) for each in (True, False))
    assert_same(found, wanted, 1e-9)
    assert kernels.count("normalize") >= 4
