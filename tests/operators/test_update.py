"""The kernels that work in place, against their definitions in float64."""

import itertools

import numpy as np
import pytest
from reference import assert_close, scattered

from chainer_deconv.operators import copying, update

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


def adam(p, g, m, v, *largest):
    m, v = 0.9 * m + 0.1 * g, 0.8 * v + 0.2 * g**2
    largest = [np.maximum(each, v) for each in largest]
    step = np.clip(0.5 / (np.sqrt([v, *largest][-1]) + 0.01), 0.3, 0.6)
    return 0.99 * p - 2 * step * m, m, v, *largest


def rmsprop(divisor):
    return lambda p, g, ms: (p - 0.1 * g / divisor(new := 0.7 * ms + 0.3 * g**2), new)


ADAM = 0.5, 0.1, 0.2, 0.01, 0.3, 0.6, 0.99, 2.0
# The number of states, the hyperparameters, and the new parameter and states.
RULES = {
    "divide": (0, (8.0,), lambda p, g: [g / 8]),
    "sgd": (0, (0.1,), lambda p, g: [p - 0.1 * g]),
    "momentum_sgd": (1, (0.1, 0.9), lambda p, g, v: (p + 0.9 * v - 0.1 * g, 0.9 * v - 0.1 * g)),
    "rmsprop": (1, (0.1, 0.7, 0.3, 0.5), rmsprop(lambda ms: np.sqrt(ms) + 0.5)),
    "rmsprop_with_eps_inside": (1, (0.1, 0.7, 0.3, 0.5), rmsprop(lambda ms: np.sqrt(ms + 0.5))),
    "adam": (2, ADAM, adam),
    "amsgrad": (3, ADAM, adam),
}


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("rule", update.rules())
def test_rules(backend, level, rule, dtype):
    count, hyperparameters, formula = RULES[rule]
    random = np.random.default_rng([ord(dtype), len(rule)])
    p, g, *states = (scattered(random, (3, 7001), dtype) for _ in range(2 + count))
    for state in states:
        np.abs(state, out=state)
    wanted = formula(p.astype(float), g.astype(float) / 4, *(s.astype(float) for s in states))
    if backend.name == "cupy":
        p, g, *states = backend.send(*map(np.ascontiguousarray, (p, g, *states)))
    copy = backend.xp.empty(p.shape, "e")
    update.run(rule, [[each] for each in (p, g, *states)], [hyperparameters], 0.25, [copy])
    for pair in *zip((p, *states), wanted, strict=True), (copy, wanted[0]):
        assert_close(*pair)


@pytest.mark.parametrize("dtypes", ["ff", "fe"])
def test_many_tensors_of_which_one_comes_twice(backend, dtypes):
    random = np.random.default_rng(0)
    ends = np.cumsum(random.choice([1, 3, 8, 64, 4096, 5000], 130)).tolist()
    p, g = (random.standard_normal(ends[-1]).astype(dtype) for dtype in dtypes)
    expected = p - 0.5 * g.astype(float) * np.where(np.arange(ends[-1]) < ends[0], 2, 1)
    p, g = backend.send(p, g)
    tensors = [(p[i:j], g[i:j]) for i, j in itertools.pairwise([0, *ends])]
    update.run("sgd", [*zip(*tensors[:1], *tensors, strict=True)], [(0.5,)] * 131)
    assert_close(p, expected)


@pytest.mark.parametrize("seed", range(27))
def test_copies_broadcast_and_convert(backend, level, seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 3, 50], seed % 5)
    target = scattered(random, shape, "efd"[seed % 3])
    kept = np.where(random.random(len(shape)) < 0.7, shape, 1)[seed % 2 :]
    source = scattered(random, kept, "efd"[seed // 3 % 3])
    source[...] = source.astype("f")  # Then rounding twice is rounding once.
    expected = np.broadcast_to(source.astype(target.dtype), shape)
    copying.assign(*(sent := backend.send_views(target, source)))
    np.testing.assert_array_equal(backend.device.to_host(sent[0]), expected)


def test_each_tensor_has_its_own_rate(backend):
    (p, g, v), rates = backend.send(*np.ones((3, 70, 4), "f")), np.arange(70) / 64
    momenta = np.repeat([0.5, 0.25], [60, 10])
    update.run(
        "momentum_sgd",
        [[each[i] for i in range(70)] for each in (p, g, v)],
        [*zip(rates.tolist(), momenta.tolist(), strict=True)],
    )
    assert_close(p, np.repeat(1 + momenta - rates, 4).reshape(70, 4))
