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

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.graph.quick import CUPY
from chainer_deconv.operators import resampling
from chainer_deconv.operators.copying import assign
from chainer_deconv.operators.resampling.taps import Borders
from chainer_deconv.patching.table import (
    ANYWHERE,
    Row,
    declining,
    require,
    require_floats,
    require_large,
    require_long,
    require_rows,
    require_size,
)

# By mode: where a leading border of some width comes from, in the padded array.
_BORDERS: dict[str, Callable[[int], slice]] = {
    "edge": lambda width: slice(width, width + 1),
    "reflect": lambda width: slice(2 * width, width, -1),
    "symmetric": lambda width: slice(2 * width - 1, width - 1, -1),
}


def _empty(like: Array, shape: Shape, dtype: Dtype | None = None) -> Array:
    return device_of(like).empty(shape, like.dtype if dtype is None else dtype)


@declining
def _cast(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), dtype = inputs, np.dtype(node.type)
    require_large(x, 1)
    require({x.dtype.str, dtype.str} == {"<f2", "<f4"}, "it is not between float16 and float32")
    require_floats(x)
    assign(y := _empty(x, x.shape, dtype), x)
    node._in_type = x.dtype.type
    return (y,)


@declining
def _concat(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    first = inputs[0]
    # For many arrays, CuPy sends their addresses to the GPU, which a graph cannot capture.
    if device_of(first).plans_in_use is None:
        require_large(first, 32, sum(x.size for x in inputs) // len(inputs))
    require_floats(*inputs)
    require_rows(*inputs)
    require(-first.ndim <= node.axis < first.ndim, "its axis is out of range")
    axis = node.axis % first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in inputs:
        found = x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]
        require(found == (first.dtype, first.ndim, before, after), "its arrays do not fit")
        require_long(x, math.prod(x.shape[axis:]))
    y, start = _empty(first, (*before, sum(x.shape[axis] for x in inputs), *after)), 0
    for x in inputs:
        assign(y[(slice(None),) * axis + (slice(start, start := start + x.shape[axis]),)], x)
    return (y,)


def _gathered(x: Array, lines: list[Borders]) -> Array:
    """In one launch. The leading axes that are not padded count as channels."""
    kept = next((i for i, line in enumerate(lines) if line.outsize > line.size), x.ndim - 1)
    y = resampling.weighted_sums(x.reshape(1, -1, *x.shape[kept:]), tuple(lines[kept:]))
    return y.reshape([line.outsize for line in lines])


@declining
def _pad(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), mode, widths = inputs, node.mode, np.asarray(node.pad_width)
    require_size(x, 1 if x.itemsize == 2 else 16)
    require_floats(x)
    require_rows(x)
    value = node.keywords.get("constant_values", 0)
    is_constant = mode == "constant" and np.isscalar(value)
    keywords = node.keywords.keys() - {"constant_values"} if is_constant else node.keywords
    require((is_constant or mode in _BORDERS) and not keywords, "it has no kernel for this mode")
    is_plain = widths.dtype.kind == "i" and widths.shape in ((), (1,), (2,), (x.ndim, 2))
    require(x.ndim and is_plain, "its widths are not a pair for each axis")
    (both := np.empty((x.ndim, 2), int))[...] = widths
    pairs = list(zip(both.tolist(), x.shape, strict=True))
    require(min([min(pair) for pair, _ in pairs]) >= 0, "a width is negative")
    require(is_constant or all(max(pair) < n for pair, n in pairs), "it is wider than the array")
    if type(x) is CUPY and not value:
        return (_gathered(x, [Borders(n, pair[0], pair[1], mode) for pair, n in pairs]),)
    y = _empty(x, tuple(sum(pair) + n for pair, n in pairs))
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
    require_size(gy, 1 / 32)
    require_floats(gy)
    is_basic = all(type(each) in (slice, int, type(...), type(None)) for each in node.slices)
    require(is_basic, "it indexes with an array")
    assign(gx := _empty(gy, node._in_shape), device_of(gy).xp.zeros((), gy.dtype))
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
    require_large(x)
    require_floats(x)
    n, channels, h, w = x.shape
    require(r > 0 and channels % r**2 == 0, "r does not fit the array")
    require_long(x, w)
    source, target = _shuffle(x, y := _empty(x, (n, channels // r**2, h * r, w * r)), r)
    assign(target, source)
    return (y,)


@declining
def _space_to_depth(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), r = inputs, node.r
    require_large(x)
    require_floats(x)
    n, channels, h, w = x.shape
    require(r > 0 and h % r == w % r == 0, "r does not fit the array")
    require_long(x, w // r)
    assign(*_shuffle(y := _empty(x, (n, channels * r**2, h // r, w // r)), x, r))
    return (y,)


ROWS = [
    Row(Cast, ANYWHERE, _cast),
    Row(Concat, ANYWHERE, _concat),
    Row(Pad, ANYWHERE, _pad),
    Row(GetItemGrad, ANYWHERE, _crop_gradient),
    Row(Depth2Space, ANYWHERE, _depth_to_space),
    Row(Space2Depth, ANYWHERE, _space_to_depth),
]
