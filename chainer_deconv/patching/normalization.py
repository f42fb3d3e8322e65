"""The sums of batch normalisation."""

from typing import Any

from chainer.functions.normalization.batch_normalization import GeneralBatchNormalizationImpl

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.operators import channel_sum
from chainer_deconv.patching.table import Row, decline, obstacle


def _mean_and_variance(
    method: Any, axis: tuple[int, ...], gamma: Array, x: Array, xp: Any, dtype: Dtype
) -> Any:
    if reason := _obstacle(axis, x):
        return decline(method, reason)
    count, wide = x.size // x.shape[1], sum_dtype(dtype)
    mean = channel_sum.run(x, wide) / count
    deviations = x - mean.reshape(-1, *[1] * (x.ndim - 2))
    variance = channel_sum.run(xp.square(deviations, out=deviations), wide) / count
    return mean.astype(dtype, copy=False), variance.astype(dtype, copy=False)


def _shift_and_scale_gradients(
    method: Any, axis: tuple[int, ...], gamma: Array, gy: Array, x_hat: Array, xp: Any
) -> Any:
    if reason := _obstacle(axis, gy, x_hat):
        return decline(method, reason)
    return channel_sum.run(gy, gamma.dtype), channel_sum.run(gy * x_hat, gamma.dtype)


def _obstacle(axis: tuple[int, ...], *arrays: Array) -> str | None:
    ndim = arrays[0].ndim
    if ndim < 3 or axis != (0, *range(2, ndim)):
        return "it does not normalise the channels of a map"
    return obstacle(*arrays, least=1 << 14)


ROWS = [
    Row(GeneralBatchNormalizationImpl, ("get_mean_and_var",), _mean_and_variance),
    Row(GeneralBatchNormalizationImpl, ("get_ggamma_and_gbeta",), _shift_and_scale_gradients),
]
