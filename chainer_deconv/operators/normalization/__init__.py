"""Batch and group normalisation of an array, seen in a `shape` of (samples, channels, pixels).

A *unit* is the set of elements that share a mean: a channel of the whole batch, or, with `groups`,
a group of one sample's channels. ``gamma`` and ``beta`` have one number for each channel.
"""

from typing import Any

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Scalars, Specs, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def normalize(
    inputs: Arrays,
    shape: Shape,
    dtype: Dtype,
    eps: Any,
    decay: Any = 0.0,
    groups: int = 0,
    slope: float = 1.0,
) -> Arrays:
    """From x, gamma, beta and perhaps two running averages. It gives the result, and each unit's
    mean, biased variance and inverse deviation, in `dtype`.

    The averages, of the mean and the unbiased variance, are updated in place. Negative results are
    multiplied by the slope.
    """
    statistic, inputs = ((shape[0] * groups or shape[1],), dtype), (*inputs, None, None)[:5]
    return _run(
        "normalize", inputs, shape, inputs[1], (statistic,) * 3, (eps, decay, slope), groups
    )


def normalize_by(inputs: Arrays, shape: Shape, eps: Any) -> Array:
    """From x, gamma, beta and each channel's mean and variance."""
    return _run("normalize_by", inputs, shape, inputs[1], (), (eps,))[0]


def gradients(inputs: Arrays, shape: Shape, groups: int = 0, is_fixed: bool = False) -> Arrays:
    """Of x, gamma and beta, from x, gy, gamma, the means and the inverse deviations. Fixed
    statistics do not depend on x."""
    sums = ((shape[1:2], inputs[2].dtype),) * 2
    return _run(
        "normalization_gradients", inputs, shape, inputs[2], sums, (), groups, int(is_fixed)
    )


def _run(
    title: str,
    inputs: Arrays,
    shape: Shape,
    gamma: Array,
    others: Specs,
    scalars: Scalars,
    *options: int,
) -> Arrays:
    x = inputs[0]
    task = Task(
        title, device_of(x), x.size, ((x.shape, x.dtype), *others), (shape, gamma.dtype, options)
    )
    return dispatch.run(OPERATOR, task, inputs, scalars)
