"""Batch, group and layer normalisation. On a GPU, only the sums of batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.normalization.batch_normalization import (
    FixedBatchNormalization,
    GeneralBatchNormalizationImpl,
    _compute_axis,
)
from chainer.functions.normalization.group_normalization import GroupNormalization
from chainer.functions.normalization.layer_normalization import LayerNormalization

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.operators import channel_sum, normalization, pointwise
from chainer_deconv.patching.table import (
    ANYWHERE,
    BACKWARD,
    SHORTEST_ROW,
    Row,
    declining,
    fused_backward,
    require,
    require_host_floats,
    require_on_any_device,
    require_size,
)

Arrays = Sequence[Array]
Axes = Sequence[int]


def _as_map(x: Array, axis: Axes, *of_channels: Array) -> list[Array]:
    """x as (samples, channels, pixels), and the others flat. The statistics cover `axis`."""
    require_host_floats(x, *of_channels)
    kept = [each for each in range(x.ndim) if each not in axis]
    first, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
    require(len(kept) == stop - first == x.ndim - len(axis), "its channels' axes are not adjacent")
    for each in of_channels:
        require(each.shape == x.shape[first:stop], "a parameter does not fit x")
    pixels = math.prod(x.shape[stop:])
    require(pixels > 1, "each channel has one pixel")
    return [x.reshape(math.prod(x.shape[:first]), -1, pixels), *[a.ravel() for a in of_channels]]


def _eps(eps: Any) -> float:
    require(isinstance(eps, float | int | np.number), "its eps is not a number")
    return float(eps)


@declining
def _batch(method: Any, axis: Axes, gamma: Array, x: Array, layout: Any, *others: Any) -> Any:
    _, _, beta, eps, decay, running_mean, running_var = others
    require(layout is None, "its layout is not channels-first")
    if running_mean is not None:
        require_host_floats(running_mean, running_var)
    dtype, count = np.promote_types(x.dtype, gamma.dtype), x.size // max(gamma.size, 1)
    as_map, scales, shifts = _as_map(x, axis, gamma, beta)
    y, *flat = normalization.normalize(as_map, scales, shifts, _eps(eps), dtype)
    mean, variance, inv_std = (each.reshape(gamma.shape) for each in flat)
    if running_mean is not None:
        unbiased = count / max(count - 1, 1)
        for average, new in (running_mean, mean), (running_var, unbiased * variance):
            average *= decay
            average += (1 - decay) * new
    return y.reshape(x.shape), None, running_mean, running_var, mean, variance, inv_std, None


@declining
def _batch_gradients(
    method: Any, axis: Axes, gamma: Array, gy: Array, x: Array, layout: Any, *others: Any
) -> Any:
    _, _, mean, inv_std, *_ = others
    require(layout is None, "its layout is not channels-first")
    (as_map, *flat), (gy,) = _as_map(x, axis, gamma, mean, inv_std), _as_map(gy, axis)
    gx, ggamma, gbeta = normalization.gradients(as_map, gy, *flat)
    return gx.reshape(x.shape), None, ggamma.reshape(gamma.shape), gbeta.reshape(gamma.shape)


@declining
def _fixed(node: Any, inputs: Arrays) -> Arrays:
    x, gamma, *_, variance = inputs
    require_size(x.size, 1 << 12)
    axis = _compute_axis(x.ndim, gamma.ndim, node.axis)
    as_map, scales, shifts, mean, _ = _as_map(x, axis, *inputs[1:])
    inv_var = np.reciprocal(variance + _eps(node.eps))
    inv_std = np.sqrt(inv_var)
    y = normalization.normalize_by(as_map, scales, shifts, mean, inv_std.ravel())
    node.retain_inputs((0, 1, 3, 4))
    node.axis, node.inv_var, node.inv_std = axis, inv_var, inv_std
    node.key_axis = tuple(each for each in range(x.ndim) if each not in axis)
    node.expander = tuple(None if each in axis else slice(None) for each in range(x.ndim))
    return (y.reshape(x.shape),)


@fused_backward
def _fixed_backward(node: Any, x: Array, gamma: Array, mean: Array, _: Array, gy: Array) -> Arrays:
    require_size(x.size, 1 << 8)
    as_map, scales, mean, inv_std = _as_map(x, node.axis, gamma, mean, node.inv_std)
    (gy,) = _as_map(gy, node.axis)
    gx, *sums = normalization.gradients(as_map, gy, scales, mean, inv_std, is_fixed=True)
    ggamma, gbeta = (each.reshape(gamma.shape) for each in sums)
    gmean, gvariance = -gamma * node.inv_std * gbeta, -0.5 * node.inv_var * gamma * ggamma
    return gx.reshape(x.shape), ggamma, gbeta, np.asarray(gmean), np.asarray(gvariance)


def _grouped(node: Any, x: Array, *of_channels: Array) -> list[Array]:
    require(node.groups > 0, "its groups are not positive")
    return _as_map(x, (0, *range(2, x.ndim)), *of_channels)


@declining
def _group(node: Any, inputs: Arrays) -> Arrays:
    x, gamma, _ = inputs
    (as_map, gamma, beta), dtype = _grouped(node, *inputs), np.promote_types(x.dtype, gamma.dtype)
    found = normalization.normalize(as_map, gamma, beta, _eps(node.eps), dtype, node.groups)
    y, node.mean, _, node.inv_std = found
    node.retain_inputs((0, 1))
    return (y.reshape(x.shape),)


@fused_backward
def _group_backward(node: Any, x: Array, gamma: Array, gy: Array) -> Arrays:
    (as_map,), (gy,), statistics = _grouped(node, x), _grouped(node, gy), (node.mean, node.inv_std)
    gx, ggamma, gbeta = normalization.gradients(as_map, gy, gamma, *statistics, node.groups)
    return gx.reshape(x.shape), ggamma, gbeta


def _standardize(node: Any, x: Array, *others: Array) -> list[Array]:
    """Layer normalisation is that of one group, but its gamma and beta vary along the pixels."""
    require_size(x.size)
    require_host_floats(x, *others)
    require(x.ndim == 2 and x.shape[1] >= 4 * SHORTEST_ROW, "its rows are short")
    one = np.ones(1, dtype := sum_dtype(x.dtype))
    return [*normalization.normalize(x[:, None], one, one * 0, _eps(node.eps), dtype, 1), one]


@declining
def _layer(node: Any, inputs: Arrays) -> Arrays:
    x, gamma, beta = inputs
    require(gamma.shape == beta.shape == x.shape[1:], "a parameter does not fit x")
    y = pointwise.run("multiply_add", _standardize(node, *inputs)[0][:, 0], gamma, beta)
    node.retain_inputs((0, 1))
    return (y,)


@fused_backward
def _layer_backward(node: Any, x: Array, gamma: Array, gy: Array) -> Arrays:
    require(gamma.shape == x.shape[1:], "a parameter does not fit x")
    standard, mean, _, inv_std, one = _standardize(node, x, gamma, gy)
    scaled = pointwise.run("multiply", gy, gamma)[:, None]
    gx = normalization.gradients(x[:, None], scaled, one, mean, inv_std, 1)[0]
    terms = pointwise.run("multiply", gy, standard[:, 0], dtype=one.dtype), gy
    return gx[:, 0], *(each.sum(0, one.dtype).astype(gamma.dtype, copy=False) for each in terms)


@declining
def _mean_and_variance(
    method: Any, axis: tuple[int, ...], gamma: Array, x: Array, xp: Any, dtype: Dtype
) -> Any:
    if xp is np:  # It has already been declined.
        return NotImplemented
    _require_channels(axis, x)
    count, wide = x.size // x.shape[1], sum_dtype(dtype)
    mean = channel_sum.run(x, wide) / count
    deviations = x - mean.reshape(-1, *[1] * (x.ndim - 2))
    variance = channel_sum.run(xp.square(deviations, out=deviations), wide) / count
    return mean.astype(dtype, copy=False), variance.astype(dtype, copy=False)


@declining
def _shift_and_scale_gradients(
    method: Any, axis: tuple[int, ...], gamma: Array, gy: Array, x_hat: Array, xp: Any
) -> Any:
    if xp is np:
        return NotImplemented
    _require_channels(axis, gy, x_hat)
    return channel_sum.run(gy, gamma.dtype), channel_sum.run(gy * x_hat, gamma.dtype)


def _require_channels(axis: Axes, *arrays: Array) -> None:
    ndim = arrays[0].ndim
    require(ndim > 2 and axis == (0, *range(2, ndim)), "it does not normalise a map's channels")
    require_on_any_device(*arrays, least=1 << 14)


ROWS = [
    Row(GeneralBatchNormalizationImpl, ANYWHERE, _batch),
    Row(GeneralBatchNormalizationImpl, BACKWARD, _batch_gradients),
    Row(FixedBatchNormalization, ANYWHERE, _fixed),
    Row(FixedBatchNormalization, BACKWARD, _fixed_backward),
    Row(GroupNormalization, ANYWHERE, _group),
    Row(GroupNormalization, BACKWARD, _group_backward),
    Row(LayerNormalization, ANYWHERE, _layer),
    Row(LayerNormalization, BACKWARD, _layer_backward),
    Row(GeneralBatchNormalizationImpl, ("get_mean_and_var",), _mean_and_variance),
    Row(GeneralBatchNormalizationImpl, ("get_ggamma_and_gbeta",), _shift_and_scale_gradients),
]
