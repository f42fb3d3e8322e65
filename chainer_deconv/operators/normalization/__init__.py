"""Batch and group normalisation of an array, seen in a `shape` of (samples, channels, pixels).

A *unit* is the set of elements that share a mean: a channel of the whole batch, or, with `groups`,
a group of one sample's channels. ``gamma`` and ``beta`` have one number for each channel.
Each function prepares for arrays like those that it is given.
"""

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.engine.dispatch import Prepared, prepare
from chainer_deconv.engine.operator import Operator, Specs, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def normalizer(x: Array, shape: Shape, gamma: Array, dtype: Dtype, groups: int = 0) -> Prepared:
    """It takes x, gamma, beta and two running averages, and the scalars eps and decay. It gives
    the result, and each unit's mean, biased variance and inverse deviation, in `dtype`.

    The averages, of the mean and the unbiased variance, are updated in place, or may be None.
    """
    statistic = (shape[0] * groups or shape[1],), dtype
    return _prepare("normalize", x, shape, gamma, (statistic,) * 3, groups)


def fixed_normalizer(x: Array, shape: Shape, gamma: Array) -> Prepared:
    """It takes x, gamma, beta and each channel's mean and variance, and the scalar eps."""
    return _prepare("normalize_by", x, shape, gamma, ())


def differentiator(
    x: Array, shape: Shape, gamma: Array, groups: int = 0, is_fixed: bool = False
) -> Prepared:
    """It takes x, gy, gamma, the means and the inverse deviations, and gives the gradients of x,
    gamma and beta. Fixed statistics do not depend on x."""
    sums = ((shape[1:2], gamma.dtype),) * 2
    return _prepare("normalization_gradients", x, shape, gamma, sums, groups, int(is_fixed))


def _prepare(
    title: str, x: Array, shape: Shape, gamma: Array, others: Specs, *options: int
) -> Prepared:
    outputs = (x.shape, x.dtype), *others
    return prepare(
        OPERATOR, Task(title, device_of(x), x.size, outputs, (shape, gamma.dtype, options))
    )
