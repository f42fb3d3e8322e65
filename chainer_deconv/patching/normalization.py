"""Batch, group and layer normalisation."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from chainer.functions.normalization.batch_normalization import (
    BatchNormalization,
    BatchNormalizationGrad,
    FixedBatchNormalization,
    GeneralBatchNormalizationImpl,
    _impl_selector,
)
from chainer.functions.normalization.group_normalization import GroupNormalization
from chainer.functions.normalization.layer_normalization import LayerNormalization

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.operators import normalization, pointwise
from chainer_deconv.patching.table import (
    ANYWHERE,
    BACKWARD,
    SHORTEST_ROW,
    Row,
    declining,
    fused_backward,
    numbers,
    require,
    require_floats,
    require_long,
    require_size,
)

Arrays = Sequence[Array]


class Axes(NamedTuple):
    """All but the last are attributes of Chainer's nodes."""

    axis: Shape  # those that the statistics cover
    key_axis: Shape
    expander: tuple[slice | None, ...]
    as_map: Shape  # (samples, channels, pixels)


@functools.lru_cache(maxsize=1024)
def _axes(x: Shape, gamma: Shape, given: Shape | None) -> Axes:
    axis = (0, *range(len(gamma) + 1, len(x))) if given is None else given
    kept = tuple(each for each in range(len(x)) if each not in axis)
    first, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
    require(len(kept) == stop - first == len(x) - len(axis), "its channels' axes are not adjacent")
    require(gamma == x[first:stop], "gamma does not fit x")
    expander = tuple(slice(None) if each in kept else None for each in range(len(x)))
    return Axes(axis, kept, expander, (math.prod(x[:first]), math.prod(gamma), math.prod(x[stop:])))


def _as_map(x: Array, axis: Any, *of_channels: Array) -> tuple[Axes, Array, Arrays]:
    """With x as (samples, channels, pixels), and the others flat."""
    require_floats(x, *of_channels)
    shape = of_channels[0].shape
    axes = _axes(x.shape, shape, None if axis is None else tuple(axis))
    for each in of_channels:
        require(each.shape == shape, "a parameter or a statistic does not fit x")
    # Each channel would be gathered from all over the array.
    is_small = type(x) is not np.ndarray and x.size < device_of(x).small_size
    require(axes.as_map[2] > 1 or is_small, "each channel has one pixel")
    if len(shape) != 1:
        require(all(each.flags.c_contiguous for each in of_channels), "a parameter is strided")
        of_channels = tuple([each.reshape(-1) for each in of_channels])
    return axes, x.reshape(axes.as_map), of_channels


def _like(gamma: Array, flat: Arrays) -> Arrays:
    return flat if gamma.ndim == 1 else [each.reshape(gamma.shape) for each in flat]


@declining
def _batch(node: Any, inputs: Arrays) -> Arrays:
    require(node._impl_selector is _impl_selector, "it gathers its statistics in its own way")
    require(not any(node._input_layouts), "its layout is not channels-first")
    x, gamma, beta = inputs
    averages = () if node.running_mean is None else (node.running_mean, node.running_var)
    axes, as_map, (scales, shifts, *flat) = _as_map(x, node.axis, gamma, beta, *averages)
    require(x.size > gamma.size, "Chainer warns of a batch of one element")
    (eps, decay), dtype = numbers(node.eps, node.decay), np.promote_types(x.dtype, gamma.dtype)
    y, *found = normalization.normalize(as_map, scales, shifts, eps, dtype, 0, flat or None, decay)
    node.mean, node.var, node.inv_std = _like(gamma, found)
    node.axis, node.key_axis, node.expander, _ = axes
    node._impl, node._output_layouts = GeneralBatchNormalizationImpl(), (None,)
    node.retain_inputs((0, 1))
    return (y.reshape(x.shape),)


def _batch_gradients(node: Any, x: Array, gamma: Array, gy: Array) -> Arrays:
    require(type(node._impl) is GeneralBatchNormalizationImpl, "it sums in its own way")
    _, as_map, flat = _as_map(x, node.axis, gamma, node.mean, node.inv_std)
    gx, *sums = normalization.gradients(as_map, gy.reshape(as_map.shape), *flat)
    return gx.reshape(x.shape), *_like(gamma, sums)


@declining
def _batch_gradient_node(node: Any, inputs: Arrays) -> Arrays:
    """In a gradient penalty's graph."""
    require(not any(node._input_layouts), "its layout is not channels-first")
    gradients = _batch_gradients(node, *inputs)
    node.retain_inputs((0, 1, 2))
    node.retain_outputs((0, 1))
    node._output_layouts = (None,) * 3
    return gradients


@declining
def _fixed(node: Any, inputs: Arrays) -> Arrays:
    require_size(x := inputs[0], 1 / 4)
    axes, as_map, (gamma, beta, mean, variance) = _as_map(x, node.axis, *inputs[1:])
    y = normalization.normalize_by(as_map, gamma, beta, mean, variance, *numbers(node.eps))
    node.retain_inputs((0, 1, 3, 4))
    node.axis, node.key_axis, node.expander, _ = axes
    return (y.reshape(x.shape),)


@fused_backward
def _fixed_backward(node: Any, x: Array, *others: Array) -> Arrays:
    require_size(x, 1 / 64)
    _, as_map, (gamma, mean, variance) = _as_map(x, node.axis, *others[:3])
    inv_var, gy = 1 / (variance + numbers(node.eps)[0]), others[3].reshape(as_map.shape)
    inv_std = inv_var**0.5
    gx, ggamma, gbeta = normalization.gradients(as_map, gy, gamma, mean, inv_std, is_fixed=True)
    flat = ggamma, gbeta, -gamma * inv_std * gbeta, -0.5 * inv_var * gamma * ggamma
    return gx.reshape(x.shape), *_like(others[0], flat)


def _grouped(node: Any, x: Array, *of_channels: Array) -> Array:
    fits = x.ndim > 1 and node.groups > 0 and x.shape[1] % node.groups == 0
    require(fits, "its groups do not fit x")
    return _as_map(x, (0, *range(2, x.ndim)), *of_channels)[1]


@declining
def _group(node: Any, inputs: Arrays) -> Arrays:
    x, gamma, beta = inputs
    as_map, dtype = _grouped(node, *inputs), np.promote_types(x.dtype, gamma.dtype)
    found = normalization.normalize(as_map, gamma, beta, numbers(node.eps)[0], dtype, node.groups)
    y, node.mean, _, node.inv_std = found
    node.retain_inputs((0, 1))
    return (y.reshape(x.shape),)


@fused_backward
def _group_backward(node: Any, x: Array, gamma: Array, gy: Array) -> Arrays:
    as_map = _grouped(node, x, gamma)
    arguments = gy.reshape(as_map.shape), gamma, node.mean, node.inv_std, node.groups
    gx, ggamma, gbeta = normalization.gradients(as_map, *arguments)
    return gx.reshape(x.shape), ggamma, gbeta


def _standardize(node: Any, x: Array, *others: Array) -> list[Array]:
    """Layer normalisation is that of one group, but its gamma and beta vary along the pixels."""
    require_size(x)
    require_floats(x, *others)
    require(x.ndim == 2, "it is not a matrix")
    require_long(x, x.shape[1], 4 * SHORTEST_ROW)
    one = device_of(x).xp.ones(1, dtype := sum_dtype(x.dtype))
    return [*normalization.normalize(x[:, None], one, one * 0, numbers(node.eps)[0], dtype, 1), one]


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


ROWS = [
    Row(BatchNormalization, ANYWHERE, _batch),
    Row(BatchNormalization, BACKWARD, fused_backward(_batch_gradients)),
    Row(BatchNormalizationGrad, ANYWHERE, _batch_gradient_node),
    Row(FixedBatchNormalization, ANYWHERE, _fixed),
    Row(FixedBatchNormalization, BACKWARD, _fixed_backward),
    Row(GroupNormalization, ANYWHERE, _group),
    Row(GroupNormalization, BACKWARD, _group_backward),
    Row(LayerNormalization, ANYWHERE, _layer),
    Row(LayerNormalization, BACKWARD, _layer_backward),
]
