"""Batch, group and layer normalisation."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from chainer.functions.normalization.batch_normalization import (
    BatchNormalization,
    BatchNormalizationGrad,
    FixedBatchNormalization,
    GeneralBatchNormalizationImpl,
    _impl_selector,
)
from chainer.functions.normalization.group_normalization import (
    GroupNormalization,
    _ScaleShiftGrad,
    _XHatGrad,
)
from chainer.functions.normalization.layer_normalization import LayerNormalization

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import copying, normalization, pointwise
from chainer_deconv.patching.conditions import (
    NORMALIZED_ROW,
    by_library,
    require,
    require_floats,
    require_long,
    require_size,
)
from chainer_deconv.patching.table import layer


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


def _batch(node: Node, x: Array, gamma: Array, beta: Array) -> Arrays:
    require(node._impl_selector is _impl_selector, "it gathers its statistics in its own way")
    averages = () if node.running_mean is None else (node.running_mean, node.running_var)
    axes = _checked_axes(x, node.axis, gamma, beta, *averages)
    require(x.size > gamma.size, "Chainer warns of a batch of one element")
    inputs, dtype = (x, *_flat((gamma, beta, *averages))), np.promote_types(x.dtype, gamma.dtype)
    y, *found = normalization.normalize(inputs, axes.as_map, dtype, node.eps, node.decay)
    node.mean, node.var, node.inv_std = _like(gamma, found)
    node.axis, node.key_axis, node.expander, _ = axes
    node._impl, node._output_layouts = _IMPLEMENTATION, (None,)
    node.retain((0, 1))
    return (y,)


def _gradients(node: Node, axis: Any, x: Array, gamma: Array, gy: Array, groups: int = 0) -> Arrays:
    axes = _checked_axes(x, axis, gamma, *(() if groups else (node.mean, node.inv_std)))
    require(gy.shape == x.shape, "its gradient does not fit x")
    inputs = x, copying.readable(gy), *_flat((gamma, node.mean, node.inv_std))
    gx, *sums = normalization.gradients(inputs, axes.as_map, groups)
    return gx, *_like(gamma, sums)


def _batch_backward(node: Node, *arrays: Array) -> Arrays:
    require(type(node._impl) is GeneralBatchNormalizationImpl, "it sums in its own way")
    return _gradients(node, node.axis, *arrays)


def _batch_gradient(node: Node, *inputs: Array) -> Arrays:
    """In a gradient penalty's graph."""
    node.retain((0, 1, 2), (0, 1))
    node._output_layouts = (None,) * 3
    return _batch_backward(node, *inputs)


def _fixed(node: Node, x: Array, *others: Array) -> Arrays:
    axes = _checked_axes(x, node.axis, *others)
    node.retain((0, 1, 3, 4))
    node.axis, node.key_axis, node.expander, _ = axes
    return (normalization.normalize_by((x, *_flat(others)), axes.as_map, node.eps),)


def _fixed_backward(node: Node, x: Array, *others: Array) -> Arrays:
    axes, (gamma, mean, variance) = _checked_axes(x, node.axis, *others[:3]), _flat(others[:3])
    require(others[3].shape == x.shape, "its gradient does not fit x")
    inv_std = pointwise.run("inverse_deviation", variance, scalar=node.eps)
    inputs = x, others[3], gamma, mean, inv_std
    gx, ggamma, gbeta = normalization.gradients(inputs, axes.as_map, is_fixed=True)
    found = [ggamma, gbeta]
    if any(each.is_wanted for each in node.inputs[3:]):
        given = gamma.shape, gamma.dtype, gamma, inv_std
        found.append(by_library(lambda gamma, s, g: -gamma * s * g, *given, gbeta))
        found.append(by_library(lambda gamma, s, g: -0.5 * s * s * gamma * g, *given, ggamma))
    return gx, *_like(others[0], found), None, None


def _group_axis(node: Node, x: Array) -> Shape:
    fits = x.ndim > 1 and node.groups > 0 and x.shape[1] % node.groups == 0
    require(fits, "its groups do not fit x")
    return 0, *range(2, x.ndim)


def _group(node: Node, x: Array, gamma: Array, beta: Array) -> Arrays:
    axes = _checked_axes(x, _group_axis(node, x), gamma, beta)
    given = axes.as_map, np.promote_types(x.dtype, gamma.dtype), node.eps
    y, node.mean, _, node.inv_std = normalization.normalize(
        (x, gamma, beta), *given, groups=node.groups
    )
    node.retain((0, 1))
    return (y,)


def _group_backward(node: Node, x: Array, gamma: Array, gy: Array) -> Arrays:
    return _gradients(node, _group_axis(node, x), x, gamma, gy, node.groups)


def _standardize(node: Node, x: Array, *others: Array) -> list[Array]:
    """Layer normalisation is that of one group, but its gamma and beta vary along the pixels."""
    require_size(x)
    require_floats(x, *others)
    require(x.ndim == 2, "it is not a matrix")
    require_long(x, x.shape[1], NORMALIZED_ROW)
    one, zero = (device_of(x).empty((1,), sum_dtype(x.dtype)) for _ in range(2))
    copying.fill(one, 1.0), copying.fill(zero, 0.0)  # type: ignore[func-returns-value]
    return [
        *normalization.normalize(
            (x, one, zero), (len(x), 1, x.shape[1]), one.dtype, node.eps, groups=1
        ),
        one,
    ]


def _layer(node: Node, x: Array, gamma: Array, beta: Array) -> Arrays:
    require(gamma.shape == beta.shape == x.shape[1:], "a parameter does not fit x")
    node.retain((0, 1))
    return (pointwise.run("multiply_add", _standardize(node, x, gamma, beta)[0], gamma, beta),)


def _layer_backward(node: Node, x: Array, gamma: Array, gy: Array) -> Arrays:
    require(gamma.shape == x.shape[1:], "a parameter does not fit x")
    standard, mean, _, inv_std, one = _standardize(node, x, gamma, gy)
    scaled, wide = pointwise.run("multiply", gy, gamma), one.dtype
    gx = normalization.gradients((x, scaled, one, mean, inv_std), (len(x), 1, x.shape[1]), 1)[0]
    terms = pointwise.run("multiply", gy, standard, dtype=wide), gy
    return gx, *(
        by_library(lambda a: a.sum(0, wide), gamma.shape, gamma.dtype, each) for each in terms
    )


_IMPLEMENTATION, _ALSO = GeneralBatchNormalizationImpl(), [GeneralBatchNormalizationImpl]
_OPTIONS, _SAVED = "axis _impl_selector _impl", "mean inv_std"

ROWS = [
    layer(
        BatchNormalization,
        _batch,
        _batch_backward,
        _OPTIONS,
        "eps decay",
        "running_mean running_var",
        saved=_SAVED,
        also=_ALSO,
    ),
    layer(BatchNormalizationGrad, _batch_gradient, None, _OPTIONS, held=_SAVED, also=_ALSO),
    layer(FixedBatchNormalization, _fixed, _fixed_backward, "axis", "eps"),
    layer(
        GroupNormalization,
        _group,
        _group_backward,
        "groups",
        "eps",
        saved=_SAVED,
        also=[_ScaleShiftGrad, _XHatGrad],
    ),
    layer(LayerNormalization, _layer, _layer_backward, numbers="eps"),
]
