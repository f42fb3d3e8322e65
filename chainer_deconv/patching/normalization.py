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
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import copying, normalization, pointwise
from chainer_deconv.patching.table import (
    ANYWHERE,
    Row,
    backward_row,
    declining,
    direct_row,
    forward_row,
    numbers,
    require,
    require_floats,
    require_long,
    require_size,
    unplanned,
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


def _checked_axes(x: Array, axis: Any, *of_channels: Array) -> Axes:
    require_floats(x, *of_channels)
    shape = of_channels[0].shape
    axes = _axes(x.shape, shape, None if axis is None else tuple(axis))
    for each in of_channels:
        require(each.shape == shape, "a parameter or a statistic does not fit x")
    # Each channel would be gathered from all over the array.
    is_small = not (device := device_of(x)).is_host and x.size < device.small_size
    require(axes.as_map[2] > 1 or is_small, "each channel has one pixel")
    if len(shape) != 1:
        require(all(each.flags.c_contiguous for each in of_channels), "a parameter is strided")
    return axes


def _like(gamma: Array, flat: Arrays) -> Arrays:
    return flat if gamma.ndim == 1 else [each.reshape(gamma.shape) for each in flat]


def _flat(of_channels: Arrays) -> Arrays:
    return of_channels if of_channels[0].ndim == 1 else [each.reshape(-1) for each in of_channels]


def _batch(node: Any, inputs: Arrays) -> Runner:
    require(node._impl_selector is _impl_selector, "it gathers its statistics in its own way")
    require(not any(node._input_layouts), "its layout is not channels-first")
    (x, gamma, beta), has_averages = inputs, node.running_mean is not None
    averages = (node.running_mean, node.running_var) if has_averages else ()
    axes = _checked_axes(x, node.axis, gamma, beta, *averages)
    absent = () if has_averages else (None, None)
    require(x.size > gamma.size, "Chainer warns of a batch of one element")
    scalars, dtype = numbers(node.eps, node.decay), np.promote_types(x.dtype, gamma.dtype)
    normalize, impl = (
        normalization.normalizer(x, axes.as_map, gamma, dtype),
        GeneralBatchNormalizationImpl(),
    )

    def forward(node: Any, inputs: Arrays) -> Arrays:
        averages = (node.running_mean, node.running_var) if has_averages else ()
        y, *found = normalize((inputs[0], *_flat((*inputs[1:], *averages)), *absent), scalars)
        node.mean, node.var, node.inv_std = _like(inputs[1], found)
        node.axis, node.key_axis, node.expander, _ = axes
        node._impl, node._input_indexes_to_retain = impl, (0, 1)
        node._output_layouts = (None,)
        return (y,)

    return forward


def _gradients(node: Any, axis: Any, x: Array, gamma: Array, gy: Array, groups: int = 0) -> Runner:
    axes = _checked_axes(x, axis, gamma, *(() if groups else (node.mean, node.inv_std)))
    require(gy.shape == x.shape, "its gradient does not fit x")
    differentiate = normalization.differentiator(x, axes.as_map, gamma, groups)

    def backward(node: Any, arrays: Arrays) -> Arrays:
        x, gamma, gy = arrays
        gx, *sums = differentiate(
            (x, copying.readable(gy), *_flat((gamma, node.mean, node.inv_std))), ()
        )
        return gx, *_like(gamma, sums)

    return backward


def _batch_gradients(node: Any, arrays: Arrays) -> Runner:
    require(type(node._impl) is GeneralBatchNormalizationImpl, "it sums in its own way")
    return _gradients(node, node.axis, *arrays)


def _batch_gradient_node(node: Any, inputs: Arrays) -> Arrays:
    """In a gradient penalty's graph."""
    require(not any(node._input_layouts), "its layout is not channels-first")
    gradients: Arrays = _batch_gradients(node, inputs)(node, inputs)
    node.retain_inputs((0, 1, 2))
    node.retain_outputs((0, 1))
    node._output_layouts = (None,) * 3
    return gradients


def _fixed(node: Any, inputs: Arrays) -> Runner:
    require_size(inputs[0], 1 / 4)
    axes = _checked_axes(inputs[0], node.axis, *inputs[1:])
    normalize, eps = (
        normalization.fixed_normalizer(inputs[0], axes.as_map, inputs[1]),
        numbers(node.eps),
    )

    def forward(node: Any, inputs: Arrays) -> Arrays:
        (y,) = normalize((inputs[0], *_flat(inputs[1:])), eps)
        node.retain_inputs((0, 1, 3, 4))
        node.axis, node.key_axis, node.expander, _ = axes
        return (y,)

    return forward


def _fixed_backward(node: Any, x: Array, *others: Array) -> Arrays:
    require_size(x, 1 / 64)
    axes, (gamma, mean, variance) = _checked_axes(x, node.axis, *others[:3]), _flat(others[:3])
    require(others[3].shape == x.shape, "its gradient does not fit x")
    inv_std = (inv_var := 1 / (variance + numbers(node.eps)[0])) ** 0.5
    differentiate = normalization.differentiator(x, axes.as_map, gamma, is_fixed=True)
    gx, ggamma, gbeta = differentiate((x, others[3], gamma, mean, inv_std), ())
    flat = ggamma, gbeta, -gamma * inv_std * gbeta, -0.5 * inv_var * gamma * ggamma
    return gx, *_like(others[0], flat)


def _group_axis(node: Any, x: Array) -> Shape:
    fits = x.ndim > 1 and node.groups > 0 and x.shape[1] % node.groups == 0
    require(fits, "its groups do not fit x")
    return 0, *range(2, x.ndim)


def _group(node: Any, inputs: Arrays) -> Runner:
    x, gamma, beta = inputs
    axes = _checked_axes(x, _group_axis(node, x), gamma, beta)
    dtype, scalars = np.promote_types(x.dtype, gamma.dtype), numbers(node.eps, 0)
    normalize = normalization.normalizer(x, axes.as_map, gamma, dtype, node.groups)

    def forward(node: Any, inputs: Arrays) -> Arrays:
        y, node.mean, _, node.inv_std = normalize((*inputs, None, None), scalars)
        node.retain_inputs((0, 1))
        return (y,)

    return forward


def _group_gradients(node: Any, arrays: Arrays) -> Runner:
    x, gamma, gy = arrays
    return _gradients(node, _group_axis(node, x), x, gamma, gy, node.groups)


def _standardize(node: Any, x: Array, *others: Array) -> list[Array]:
    """Layer normalisation is that of one group, but its gamma and beta vary along the pixels."""
    require_size(x)
    require_floats(x, *others)
    require(x.ndim == 2, "it is not a matrix")
    require_long(x, x.shape[1], 4)
    one = device_of(x).xp.ones(1, dtype := sum_dtype(x.dtype))
    normalize = normalization.normalizer(x, (len(x), 1, x.shape[1]), one, dtype, 1)
    return [*normalize((x, one, one * 0, None, None), numbers(node.eps, 0)), one]


@declining
def _layer(node: Any, inputs: Arrays) -> Arrays:
    x, gamma, beta = inputs
    require(gamma.shape == beta.shape == x.shape[1:], "a parameter does not fit x")
    y = pointwise.run("multiply_add", _standardize(node, *inputs)[0], gamma, beta)
    node.retain_inputs((0, 1))
    return (y,)


def _layer_backward(node: Any, x: Array, gamma: Array, gy: Array) -> Arrays:
    require(gamma.shape == x.shape[1:], "a parameter does not fit x")
    standard, mean, _, inv_std, one = _standardize(node, x, gamma, gy)
    scaled = pointwise.run("multiply", gy, gamma)
    differentiate = normalization.differentiator(x, (len(x), 1, x.shape[1]), one, 1)
    gx = differentiate((x, scaled, one, mean, inv_std), ())[0]
    terms = pointwise.run("multiply", gy, standard, dtype=one.dtype), gy
    return gx, *(each.sum(0, one.dtype).astype(gamma.dtype, copy=False) for each in terms)


ROWS = [
    forward_row(BatchNormalization, ANYWHERE, _batch),
    backward_row(BatchNormalization, _batch_gradients),
    direct_row(BatchNormalizationGrad, ANYWHERE, _batch_gradient_node),
    forward_row(FixedBatchNormalization, ANYWHERE, _fixed),
    backward_row(FixedBatchNormalization, unplanned(_fixed_backward)),
    forward_row(GroupNormalization, ANYWHERE, _group),
    backward_row(GroupNormalization, _group_gradients),
    Row(LayerNormalization, ANYWHERE, _layer),
    backward_row(LayerNormalization, unplanned(_layer_backward)),
]
