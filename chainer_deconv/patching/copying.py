"""Layers that only move elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.array.cast import Cast
from chainer.functions.array.concat import Concat
from chainer.functions.array.depth2space import Depth2Space
from chainer.functions.array.get_item import GetItemGrad
from chainer.functions.array.pad import Pad
from chainer.functions.array.reshape import Reshape
from chainer.functions.array.space2depth import Space2Depth
from chainer.functions.array.split_axis import SplitAxis

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import copying, resampling
from chainer_deconv.operators.copying import assign, moves
from chainer_deconv.operators.resampling.taps import Borders
from chainer_deconv.patching.conditions import (
    ONE_PASS,
    require,
    require_floats,
    require_long,
    require_rows,
    require_size,
)
from chainer_deconv.patching.table import layer


def _empty(like: Array, shape: Shape, dtype: Dtype | None = None) -> Array:
    return device_of(like).empty(shape, like.dtype if dtype is None else dtype)


def _converted(x: Array, dtype: Dtype) -> Arrays:
    require_size(x)
    require({x.dtype.str, dtype.str} == {"<f2", "<f4"}, "it is not between float16 and float32")
    require_floats(x)
    assign(y := _empty(x, x.shape, dtype), x)
    return (y,)


def _cast(node: Node, x: Array) -> Arrays:
    node._in_type = x.dtype.type
    return _converted(x, np.dtype(node.type))


def _concat(node: Node, *inputs: Array) -> Arrays:
    first = inputs[0]
    require_size(first, ONE_PASS, sum(x.size for x in inputs) // len(inputs))
    require_floats(*inputs)
    require_rows(*inputs)
    require(-first.ndim <= node.axis < first.ndim, "its axis is out of range")
    axis = node.axis % first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in inputs:
        found = x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]
        require(found == (first.dtype, first.ndim, before, after), "its arrays do not fit")
        require_long(x, math.prod(x.shape[axis:]))
    y = _empty(first, (*before, sum(x.shape[axis] for x in inputs), *after))
    for x, part in zip(inputs, _parts(y, inputs, axis), strict=True):
        assign(part, x)
    return (y,)


def _parts(whole: Array, inputs: Sequence[Any], axis: int) -> list[Array]:
    edges = itertools.accumulate([x.shape[axis] for x in inputs], initial=0)
    return [whole[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(edges)]


def _split(node: Node, gy: Array) -> Arrays:
    return _parts(gy, node.inputs, node.axis % gy.ndim) if node.inputs[1:] else (gy,)


def _pad(node: Node, x: Array) -> Arrays:
    require_size(x)
    require_floats(x)
    require_rows(x)
    mode, widths, value = (
        node.mode,
        np.asarray(node.pad_width),
        node.keywords.get("constant_values", 0),
    )
    is_constant = mode == "constant" and np.isscalar(value)
    keywords = node.keywords.keys() - {"constant_values"} if is_constant else node.keywords
    require(
        (is_constant or mode in moves.BORDERS) and not keywords, "it has no kernel for this mode"
    )
    is_plain = widths.dtype.kind == "i" and widths.shape in ((), (1,), (2,), (x.ndim, 2))
    require(x.ndim and is_plain, "its widths are not a pair for each axis")
    (both := np.empty((x.ndim, 2), int))[...] = widths
    lines = [
        Borders(n, before, after, mode)
        for n, (before, after) in zip(x.shape, both.tolist(), strict=True)
    ]
    require(both.min() >= 0, "a width is negative")
    require(
        is_constant or all(max(each[1:3]) < each.size for each in lines),
        "it is wider than the array",
    )
    shape = tuple(line.outsize for line in lines)
    if not (device_of(x).is_host or value):
        # In one launch. The leading axes that are not padded count as channels.
        kept = next((i for i, line in enumerate(lines) if line.outsize > line.size), x.ndim - 1)
        y = resampling.sums(x.reshape(1, -1, *x.shape[kept:]), tuple(lines[kept:]))
        return (y.reshape(shape),)
    if x.size >= device_of(x).small_size:
        require_long(x, x.shape[-1], 1)
    y = _empty(x, shape)
    assign(y[tuple(slice(each.before, each.before + each.size) for each in lines)], x)
    for border, source in moves.borders(y, both.tolist(), mode):
        copying.fill(border, float(x.dtype.type(value))) if source is None else assign(
            border, source
        )
    return (y,)


def _crop_gradient(node: Node, gy: Array) -> Arrays:
    require_floats(gy)
    is_basic = all(type(each) in (slice, int, type(...), type(None)) for each in node.slices)
    require(is_basic, "it indexes with an array")
    copying.fill(gx := _empty(gy, node._in_shape), 0.0)
    assign(gx[tuple(node.slices) if ... in node.slices else (*node.slices, ...)], gy)
    return (gx,)


def _depth_to_space(node: Node, x: Array) -> Arrays:
    require_size(x)
    require_floats(x)
    require(x.ndim == 4 and node.r > 0 and x.shape[1] % node.r**2 == 0, "r does not fit the array")
    require_long(x, x.shape[3])
    return (moves.depth_to_space(x, node.r),)


def _space_to_depth(node: Node, x: Array) -> Arrays:
    require_size(x)
    require_floats(x)
    fits = x.ndim == 4 and node.r > 0 and x.shape[2] % node.r == x.shape[3] % node.r == 0
    require(fits, "r does not fit the array")
    require_long(x, x.shape[3] // node.r)
    return (moves.space_to_depth(x, node.r),)


def _reshape_back(node: Node, gy: Array) -> Arrays:
    require(gy.size == math.prod(node.inputs[0].shape), "its gradient does not fit")
    return (gy.reshape(node.inputs[0].shape),)


ROWS = [
    layer(
        Cast, _cast, lambda node, gy: _converted(gy, node.inputs[0].dtype), "type", by_nodes=True
    ),
    layer(Concat, _concat, _split, "axis", also=[SplitAxis], by_nodes=True),
    layer(Pad, _pad, options="pad_width mode keywords"),
    layer(GetItemGrad, _crop_gradient, options="slices _in_shape"),
    layer(Depth2Space, _depth_to_space, _space_to_depth, "r", also=[Space2Depth], by_nodes=True),
    layer(Space2Depth, _space_to_depth, _depth_to_space, "r", also=[Depth2Space], by_nodes=True),
    layer(Reshape, None, _reshape_back, "shape", by_nodes=True),
]
