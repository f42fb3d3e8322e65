"""Batch and group normalisation of an array that is (samples, channels, pixels).

A *unit* is the set of elements that share a mean: a channel of the whole batch, or, with `groups`,
a group of one sample's channels. ``gamma`` and ``beta`` have one number for each channel.
"""

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs, Task

OPERATOR = Operator(__name__, {"native": "cpu"})


def normalize(
    x: Array, gamma: Array, beta: Array, eps: float, dtype: Dtype, groups: int = 0
) -> list[Array]:
    """The result, and each unit's mean, biased variance and inverse deviation, in `dtype`."""
    statistic = (len(x) * groups or x.shape[1],), dtype
    return _run("normalize", (x, gamma, beta), (statistic,) * 3, (groups,), eps)


def normalize_by(x: Array, gamma: Array, beta: Array, mean: Array, inv_std: Array) -> Array:
    """With given statistics for each channel."""
    return _run("normalize_by", (x, gamma, beta, mean, inv_std), (), ())[0]


def gradients(
    x: Array,
    gy: Array,
    gamma: Array,
    mean: Array,
    inv_std: Array,
    groups: int = 0,
    is_fixed: bool = False,
) -> list[Array]:
    """Those of x, gamma and beta. Fixed statistics do not depend on x."""
    inputs, of_channels = (x, gy, gamma, mean, inv_std), (x.shape[1:2], gamma.dtype)
    return _run("normalization_gradients", inputs, (of_channels,) * 2, (groups, int(is_fixed)))


def _run(
    title: str, inputs: tuple[Array, ...], others: Specs, options: tuple[int, ...], *scalars: float
) -> list[Array]:
    x = inputs[0]
    task = Task(title, device_of(x), x.size, ((x.shape, x.dtype), *others), options)
    return dispatch.run(OPERATOR, task, inputs, scalars)
