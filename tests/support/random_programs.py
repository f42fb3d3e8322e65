"""Whole seeded programs, each to be run with and without the patch.

python tests/support/random_programs.py 20000
"""

import contextlib
import itertools
import sys
import warnings

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import optimizer_hooks, optimizers

import chainer_deconv

OPTIMIZERS = [
    *[
        "SGD",
        "MomentumSGD",
        "NesterovAG",
        "CorrectedMomentumSGD",
        "AdaGrad",
        "AdaDelta",
        "MSVAG",
        "SMORMS3",
    ],
    *["RMSprop", "RMSpropGraves", "Adam", "AdamW", "AMSGrad", "AdaBound"] * 2,
    *["SGD", "MomentumSGD"] * 2,
]
HOOKS = [
    lambda: optimizer_hooks.WeightDecay(1e-2),
    lambda: optimizer_hooks.GradientClipping(0.5),
    lambda: optimizer_hooks.GradientHardClipping(-0.01, 0.01),
]
BORDER = [(0, 0), (0, 0), (1, 2), (2, 1)]


def fit(h, like):
    return h if h.shape == like.shape else F.resize_images(h, like.shape[2:])


def shrinkable(function):
    return lambda h, *_: function(h) if min(h.shape[2:]) >= 4 else h


def growable(function):
    return lambda h, *_: function(h) if h.size < 100_000 else h


# Each takes a value, an earlier one, and the step's number. None changes the channels.
FUNCTIONS = [
    lambda h, *_: F.relu(h),
    lambda h, _, step: F.leaky_relu(h, 0.1 + step / 10),
    lambda h, *_: F.elu(h),
    lambda h, *_: F.tanh(h),
    lambda h, *_: F.sigmoid(h),
    lambda h, *_: F.softmax(h),
    lambda h, *_: F.dropout(h, 0.3),
    lambda h, _, step: 1 - h * (0.5 + step) / 3 + 0.25,
    lambda h, *_: -h + h + h,
    lambda h, other, _: h + fit(other, h),
    lambda h, other, _: h - fit(other, h) * np.full(h.shape[1:], 0.5, h.dtype),
    lambda h, other, _: h * F.sigmoid(fit(other, h)),
    lambda h, other, _: h / (2 + F.tanh(fit(other, h))),
    lambda h, other, _: F.add(h, h, fit(other, h)),
    lambda h, other, _: F.concat([h, fit(other, h)])[:, 1::2],
    lambda h, *_: h - F.mean(h, (2, 3), keepdims=True) / 2,
    lambda h, *_: F.swapaxes(h, 2, 3),
    lambda h, *_: h[:, ::-1, :, ::-1],
    lambda h, *_: F.reshape(F.reshape(h, (len(h), -1)), h.shape),
    lambda h, *_: F.identity(h),
    lambda h, *_: F.forget(F.tanh, h),
    lambda h, *_: h + chainer.Variable(h.array * 0.5, requires_grad=False),
    lambda h, *_: F.cast(F.cast(h, "d"), h.dtype),
    shrinkable(lambda h: h[:, :, 1:, :-1]),
    shrinkable(lambda h: F.max_pooling_2d(h, 3, 2, 1)),
    shrinkable(lambda h: F.average_pooling_2d(h, 2)),
    shrinkable(lambda h: F.average_pooling_nd(h, 3, 1, 1, None) * 1),  # Stock overwrites its gy.
    shrinkable(lambda h: F.pad(h, BORDER, "constant", constant_values=0.5)),
    shrinkable(lambda h: F.upsampling_2d(*F.max_pooling_2d(h, 2, return_indices=True), 2)),
    growable(lambda h: F.unpooling_2d(h, 2)),
    growable(lambda h: F.space2depth(F.depth2space(h, 2), 2)),
    growable(lambda h: F.resize_images(h, (h.shape[2] + 3, h.shape[3] + 1), mode="nearest")),
]


def a_link(random, c):
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    return pick(
        lambda: L.Convolution2D(c, c, 3, pick(1, 2), 1, pick(False, True), groups=pick(1, 2, c)),
        lambda: L.Convolution2D(c, c, 1),
        lambda: L.ConvolutionND(2, c, c, 3, 1, 2, dilate=2),
        lambda: L.Deconvolution2D(c, c, 3, 1, 1),
        lambda: L.DeconvolutionND(2, c, c, (2, 1), (2, 1)),
        lambda: L.BatchNormalization(c, eps=0.1),
        lambda: L.GroupNormalization(2, c, eps=0.1),
        lambda: L.PReLU((c,)),
        lambda: L.Scale(1, (c,), bias_term=True),
    )()


class Model(chainer.ChainList):
    def __init__(self, random, channels):
        super().__init__(*[a_link(random, channels) for _ in range(random.integers(1, 5))])
        calls = [lambda h, *_, link=link: link(h) for link in [*self, self[0]]]
        calls += [FUNCTIONS[i] for i in random.integers(len(FUNCTIONS), size=random.integers(1, 6))]
        order = random.permutation(len(calls))
        self.steps = [(calls[i], int(random.integers(n + 1))) for n, i in enumerate(order)]
        with self.init_scope():
            self.first, self.second = (chainer.Parameter(0.1, (channels, 1, 1)) for _ in range(2))
            self.unused = chainer.Parameter(1, (3,))

    def forward(self, x, step):
        values = [x]
        for call, earlier in self.steps:
            values.append(call(values[-1], values[earlier], step))
        return values[-1] + (self.first + self.second), values


def loss_of(y, kind):
    target = np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)
    if kind == 0:
        return F.softmax_cross_entropy(y, target.argmax(1).astype("i") - 1)
    return [F.mean_squared_error, F.mean_absolute_error, lambda y, t: F.mean(y * t)][kind - 1](
        y, target
    )


def sharing(arrays):
    """Which of them a write to another would reach."""
    pairs = itertools.combinations(enumerate(arrays), 2)
    return [
        (i, j)
        for (i, a), (j, b) in pairs
        if a is not None and b is not None and np.may_share_memory(a, b)
    ]


def set_up(random, model):
    name = OPTIMIZERS[random.integers(len(OPTIMIZERS))]
    optimizer, parameters = getattr(optimizers, name)().setup(model), list(model.params())
    if "eps" in vars(optimizer.hyperparam):  # Else a gradient of 0, but for rounding, takes a step.
        optimizer.hyperparam.eps = 0.1
    if name == "MSVAG":
        optimizer.hyperparam.lr = 1e-6
    some = lambda: parameters[random.integers(len(parameters))]  # noqa: E731
    if random.random() < 0.5:
        optimizer.add_hook(HOOKS[random.integers(3)]())
    if random.random() < 0.3:
        some().update_rule.add_hook(HOOKS[random.integers(3)]())
    if random.random() < 0.3:
        some().update_rule.enabled = False
    if random.random() < 0.3:
        own = some().update_rule.hyperparam
        own.lr, own.alpha = 0.003, 0.003 if name.startswith("A") else 0.9
    if random.random() < 0.3:
        model.second.array = model.first.array
    if random.random() < 0.3:
        optimizer.loss_scaling(scale=[None, 128][random.integers(2)])
    if random.random() < 0.1:
        optimizer.use_cleargrads(False)
    return optimizer, parameters


def run(seed):
    """All that the program sees, as pairs of a name and a value."""
    random, seen = np.random.default_rng(seed), []
    np.random.seed(seed)
    channels, side = (
        int(random.choice([4, 8, 16])),
        int(random.choice([3, 9, 24, 40], p=[0.2, 0.3, 0.3, 0.2])),
    )
    with chainer.using_config("dtype", "float64"):
        model = Model(random, channels)
    optimizer, parameters = set_up(random, model)
    for step in range(3):
        shape = random.integers(2, 4), channels, side + random.integers(2), side + step % 2
        array = random.standard_normal(shape)
        array = [array, array[..., ::-1], np.asfortranarray(array)][
            random.choice(3, p=[0.8, 0.1, 0.1])
        ]
        x, (kind, way) = (
            chainer.Variable(array, requires_grad=random.random() < 0.5),
            random.integers([4, 9]),
        )
        with contextlib.ExitStack() as stack:
            if random.random() < 0.1:
                stack.enter_context(chainer.FunctionHook())
            for name, chance in ("train", 0.8), ("type_check", 0.9), ("lazy_grad_sum", 0.1):
                stack.enter_context(chainer.using_config(name, bool(random.random() < chance)))
            try:
                y, values = model(x, step)
                loss = loss_of(y, kind)
                seen += (
                    ("y", y.array.copy()),
                    ("loss", loss.array.copy()),
                    ("needs", y.requires_grad),
                )
                if way == 0:
                    found = chainer.grad([loss], [x, *parameters], loss_scale=None)
                    seen += [("grad", None if each is None else each.array) for each in found]
                elif way == 1:
                    loss.backward(retain_grad=True)
                    seen += [("kept", each.grad) for each in values]
                elif way == 2:
                    x.array = x.array[:1]
                    optimizer.update(lambda loss=loss: loss)
                else:
                    optimizer.update(lambda loss=loss: loss)
            except Exception as error:
                return [*seen, ("error", type(error))]
        gradients = [x.grad, *[each.grad for each in parameters]]
        seen += [("gradient", None if each is None else each.copy()) for each in gradients]
        seen += [("parameter", each.array.copy()) for each in parameters]
        seen += [("aliases", sharing([*gradients, array, *[each.array for each in parameters]]))]
        seen += [("steps", [each.update_rule.t for each in parameters])]
    return seen


def check(seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = run(seed)
        with chainer_deconv.patch():
            found = run(seed)
    for (name, value), (_, expected) in zip(found, wanted, strict=False):
        assert type(value) is type(expected), (seed, name, value, expected)
        if isinstance(value, np.ndarray):
            assert (value.shape, value.dtype) == (expected.shape, expected.dtype), (seed, name)
            limit = 1e-7 * np.abs(expected).max(initial=0) + 1e-10
            np.testing.assert_allclose(value, expected, 0, limit, err_msg=f"{seed} {name}")
        else:
            assert value == expected, (seed, name, value, expected)
    assert [name for name, _ in found] == [name for name, _ in wanted], seed
    return wanted[-1][0] != "error"


if __name__ == "__main__":
    counts = {"agree": 0, "raise alike": 0, "differ": 0}
    for seed in range(*map(int, sys.argv[1:])):
        try:
            counts["agree" if check(seed) else "raise alike"] += 1
        except AssertionError as error:
            counts["differ"] += 1
            print(" ".join(str(error).split())[:200], flush=True)
    print(counts)
