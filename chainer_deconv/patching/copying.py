"""Layers that only move elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from chainer.functions.array.cast import Cast
from chainer.functions.array.concat import Concat
from chainer.functions.array.depth2space import Depth2Space
from chainer.functions.array.get_item import GetItemGrad
from chainer.functions.array.pad import Pad
from chainer.functions.array.space2depth import Space2Depth

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import CPU
from chainer_deconv.operators.copying import assign
from chainer_deconv.patching.table import (
    ANYWHERE,
    SHORTEST_ROW,
    Row,
    declining,
    require,
    require_host_floats,
    require_rows,
    require_size,
    require_worth_threads,
)

# By mode: where a leading border of some width comes from, in the padded array.
_BORDERS: dict[str, Callable[[int], slice]] = {
    "edge": lambda width: slice(width, width + 1),
    "reflect": lambda width: slice(2 * width, width, -1),
    "symmetric": lambda width: slice(2 * width - 1, width - 1, -1),
}


@declining
def _cast(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), dtype = inputs, np.dtype(node.type)
    require_size(x.size)
    require({x.dtype.str, dtype.str} == {"<f2", "<f4"}, "it is not between float16 and float32")
    require_host_floats(x)
    assign(y := CPU.empty(x.shape, dtype), x)
    node._in_type = x.dtype.type
    return (y,)


@declining
def _concat(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    first = inputs[0]
    require_worth_threads(first, sum(x.size for x in inputs) // len(inputs))
    require_host_floats(*inputs)
    require_rows(*inputs)
    require(-first.ndim <= node.axis < first.ndim, "its axis is out of range")
    axis = node.axis % first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in inputs:
        found = x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]
        require(found == (first.dtype, first.ndim, before, after), "its arrays do not fit")
        require(math.prod(x.shape[axis:]) >= SHORTEST_ROW, "its rows are short")
    y, start = CPU.empty((*before, sum(x.shape[axis] for x in inputs), *after), first.dtype), 0
    for x in inputs:
        assign(y[(slice(None),) * axis + (slice(start, start := start + x.shape[axis]),)], x)
    return (y,)


@declining
def _pad(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), mode, widths = inputs, node.mode, np.asarray(node.pad_width)
    require_worth_threads(x)
    require_host_floats(x)
    require_rows(x)
    value = node.keywords.get("constant_values", 0)
    is_constant = mode == "constant" and np.isscalar(value)
    keywords = node.keywords.keys() - {"constant_values"} if is_constant else node.keywords
    require((is_constant or mode in _BORDERS) and not keywords, "it has no kernel for this mode")
    is_plain = widths.dtype.kind == "i" and widths.shape in ((), (1,), (2,), (x.ndim, 2))
    require(is_plain and widths.min() >= 0, "its widths are not a pair for each axis")
    pairs = list(zip(np.broadcast_to(widths, (x.ndim, 2)).tolist(), x.shape, strict=True))
    require(is_constant or all(max(pair) < n for pair, n in pairs), "it is wider than the array")
    y = CPU.empty(tuple(sum(pair) + n for pair, n in pairs), x.dtype)
    assign(y[tuple(slice(pair[0], pair[0] + n) for pair, n in pairs)], x)
    for axis, (pair, _) in enumerate(pairs):
        along = y.swapaxes(0, axis)
        for side, width in zip((along, along[::-1]), pair, strict=True):
            if width:
                side[:width] = value if is_constant else side[_BORDERS[mode](width)]
    return (y,)


@declining
def _crop_gradient(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (gy,) = inputs
    require_size(gy.size, 512)
    require_host_floats(gy)
    is_basic = all(type(each) in (slice, int, type(...), type(None)) for each in node.slices)
    require(is_basic, "it indexes with an array")
    assign(gx := CPU.empty(node._in_shape, gy.dtype), np.zeros((), gy.dtype))
    assign(gx[node.slices], gy)
    return (gx,)


def _shuffle(deep: Array, wide: Array, r: int) -> tuple[Array, Array]:
    """Views of both that match, as (n, channels, row, its phase, the column's phase, column)."""
    n, _, h, w = deep.shape
    return (
        deep.reshape(n, r, r, -1, h, w).transpose(0, 3, 4, 1, 2, 5),
        wide.reshape(n, -1, h, r, w, r).swapaxes(4, 5),
    )


@declining
def _depth_to_space(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), r = inputs, node.r
    require_size(x.size, 4 * CPU.small_size)
    require_host_floats(x)
    n, channels, h, w = x.shape
    require(r > 0 and channels % r**2 == 0, "r does not fit the array")
    require(w >= SHORTEST_ROW, "its rows are short")
    source, target = _shuffle(x, y := CPU.empty((n, channels // r**2, h * r, w * r), x.dtype), r)
    assign(target, source)
    return (y,)


@declining
def _space_to_depth(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), r = inputs, node.r
    require_size(x.size, 4 * CPU.small_size)
    require_host_floats(x)
    n, channels, h, w = x.shape
    require(r > 0 and h % r == w % r == 0, "r does not fit the array")
    require(w // r >= SHORTEST_ROW, "its rows are short")
    assign(*_shuffle(y := CPU.empty((n, channels * r**2, h // r, w // r), x.dtype), x, r))
    return (y,)


ROWS = [
    Row(Cast, ANYWHERE, _cast),
    Row(Concat, ANYWHERE, _concat),
    Row(Pad, ANYWHERE, _pad),
    Row(GetItemGrad, ANYWHERE, _crop_gradient),
    Row(Depth2Space, ANYWHERE, _depth_to_space),
    Row(Space2Depth, ANYWHERE, _space_to_depth),
]
