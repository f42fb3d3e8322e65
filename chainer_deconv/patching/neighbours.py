"""Two layers that stand between convolutions, and would otherwise take longer than those do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from chainer.backends import intel64
from chainer.functions.activation.leaky_relu import LeakyReLU, _LeakyReLUGrad
from chainer.functions.normalization.batch_normalization import GeneralBatchNormalizationImpl

from chainer_deconv import dispatch
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends.activation import rectify
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.functions.quick import plain_arrays

_LEAST_SIZE = 1 << 14  # Below this, Chainer's way takes no time either.


def _leaky_relu(node: Any, inputs: Sequence[Array]) -> tuple[Array] | None:
    # Chainer indexes with a mask, which NumPy does one number at a time.
    if not (0 < node.slope <= 1 and _is_served(*inputs)):
        return None
    y = inputs[0].copy()
    rectify(y, float(node.slope))
    node.retain_outputs((0,))
    return (y,)


def _leaky_relu_gradient(node: Any, inputs: Sequence[Array]) -> tuple[Array] | None:
    (gy,) = inputs
    if not (0 < node.slope <= 1 and _is_served(gy, node.cond)):
        return None
    gx = np.maximum(~(node.cond <= 0), float(node.slope), dtype=gy.dtype)
    gx *= gy
    return (gx,)


def _mean_and_variance(
    _: Any, axis: tuple[int, ...], gamma: Array, x: Array, xp: Any, dtype: Dtype
) -> tuple[Array, Array] | None:
    # CuPy sums a channel in one block of threads, which leaves most of a GPU idle.
    if not (_is_per_channel(axis, x) and _is_served(x)):
        return None
    count, wide = x.size // x.shape[1], sum_dtype(dtype)
    mean = dispatch.sum_channels(x, wide) / count
    deviations = x - mean.reshape(-1, *[1] * (x.ndim - 2))
    variance = dispatch.sum_channels(xp.square(deviations, out=deviations), wide) / count
    return mean.astype(dtype, copy=False), variance.astype(dtype, copy=False)


def _shift_and_scale_gradients(
    _: Any, axis: tuple[int, ...], gamma: Array, gy: Array, x_hat: Array, xp: Any
) -> tuple[Array, Array] | None:
    if not (_is_per_channel(axis, gy) and _is_served(gy, x_hat)):
        return None
    return dispatch.sum_channels(gy, gamma.dtype), dispatch.sum_channels(gy * x_hat, gamma.dtype)


def _is_per_channel(axis: tuple[int, ...], array: Array) -> bool:
    return bool(array.ndim > 2 and axis == (0, *range(2, array.ndim)))


def _is_served(*arrays: Array) -> bool:
    is_plain = plain_arrays(arrays) and not intel64.should_use_ideep(">=auto")
    return bool(is_plain and arrays[0].size >= _LEAST_SIZE)


METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    (LeakyReLU, "forward_cpu"): _leaky_relu,
    (_LeakyReLUGrad, "forward_cpu"): _leaky_relu_gradient,
    (GeneralBatchNormalizationImpl, "get_mean_and_var"): _mean_and_variance,
    (GeneralBatchNormalizationImpl, "get_ggamma_and_gbeta"): _shift_and_scale_gradients,
}
