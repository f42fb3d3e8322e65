"""Batch and group normalisation of an array that is (samples, channels, pixels).

A *unit* is the set of elements that share a mean: a channel of the whole batch, or, with `groups`,
a group of one sample's channels. ``gamma`` and ``beta`` have one number for each channel.
"""

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Specs, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def normalize(
    x: Array,
    gamma: Array,
    beta: Array,
    eps: float,
    dtype: Dtype,
    groups: int = 0,
    averages: Arrays | None = None,
    decay: float = 0.0,
) -> list[Array]:
    """The result, and each unit's mean, biased variance and inverse deviation, in `dtype`.

    The running `averages` of the mean and the unbiased variance are updated in place.
    """
    statistic = (len(x) * groups or x.shape[1],), dtype
    inputs = x, gamma, beta, *(averages or (None, None))
    return _run("normalize", inputs, gamma, (statistic,) * 3, (groups,), eps, decay)


def normalize_by(
    x: Array, gamma: Array, beta: Array, mean: Array, variance: Array, eps: float
) -> Array:
    """With given statistics for each channel."""
    return _run("normalize_by", (x, gamma, beta, mean, variance), gamma, (), (), eps)[0]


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
    options = groups, int(is_fixed)
    return _run("normalization_gradients", inputs, gamma, (of_channels,) * 2, options)


def _run(
    title: str, inputs: Arrays, gamma: Array, others: Specs, options: Shape, *scalars: float
) -> list[Array]:
    x = inputs[0]
    task = Task(title, device_of(x), x.size, ((x.shape, x.dtype), *others), (gamma.dtype, options))
    return dispatch.run(OPERATOR, task, inputs, scalars)
