"""Layers that only move elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from chainer.functions.array.cast import Cast
from chainer.functions.array.concat import Concat
from chainer.functions.array.depth2space import Depth2Space
from chainer.functions.array.get_item import GetItemGrad
from chainer.functions.array.pad import Pad
from chainer.functions.array.reshape import Reshape
from chainer.functions.array.space2depth import Space2Depth

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.devices.cuda import tapes
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import copying, resampling
from chainer_deconv.operators.copying import assign
from chainer_deconv.operators.resampling.taps import Borders
from chainer_deconv.patching.table import (
    ANYWHERE,
    TOO_SMALL,
    by_gradient_node,
    direct_row,
    forward_row,
    quick_row,
    require,
    require_floats,
    require_large,
    require_long,
    require_rows,
    require_size,
)

_FEW_LAUNCHES = 4  # take no longer than CuPy's concatenation

# By mode: where a leading border of some width comes from, in the padded array.
_BORDERS: dict[str, Callable[[int], slice]] = {
    "edge": lambda width: slice(width, width + 1),
    "reflect": lambda width: slice(2 * width, width, -1),
    "symmetric": lambda width: slice(2 * width - 1, width - 1, -1),
}


def _empty(like: Array, shape: Shape, dtype: Dtype | None = None) -> Array:
    return device_of(like).empty(shape, like.dtype if dtype is None else dtype)


def _cast(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,), dtype = inputs, np.dtype(node.type)
    require_large(x, 1)
    require({x.dtype.str, dtype.str} == {"<f2", "<f4"}, "it is not between float16 and float32")
    require_floats(x)
    assign(y := _empty(x, x.shape, dtype), x)
    node._in_type = x.dtype.type
    return (y,)


def _concat(node: Any, inputs: Sequence[Array]) -> Runner:
    first, size = inputs[0], sum(x.size for x in inputs) // len(inputs)
    require_size(first, 1 if first.itemsize == 2 else 32, size)
    require_floats(*inputs)
    require_rows(*inputs)
    require(-first.ndim <= node.axis < first.ndim, "its axis is out of range")
    axis = node.axis % first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in inputs:
        found = x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]
        require(found == (first.dtype, first.ndim, before, after), "its arrays do not fit")
        require_long(x, math.prod(x.shape[axis:]))
    device, shape = device_of(first), (*before, sum(x.shape[axis] for x in inputs), *after)
    steps = [
        (copying.prepare(x, x.size), part)
        for x, part in zip(inputs, _parts(inputs, axis), strict=True)
    ]
    is_worth = len(inputs) <= _FEW_LAUNCHES or size >= device.small_size

    def forward(node: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        # For many arrays, CuPy sends their addresses to the GPU, which a graph cannot capture.
        require(is_worth or device.plans_in_use is not None, TOO_SMALL)
        y = _empty(inputs[0], shape)
        for x, (copy, part) in zip(inputs, steps, strict=True):
            copy((x, y[part]), ())
        return (y,)

    return forward


def _split(node: Any, arrays: Sequence[Array]) -> Runner:
    parts = _parts(node.inputs, node.axis % arrays[0].ndim)
    return lambda node, arrays: [arrays[0][part] for part in parts]


def _reshape_back(node: Any, arrays: Sequence[Array]) -> Runner:
    shape = node.inputs[0].shape
    return lambda node, arrays: [arrays[0].reshape(shape)]


def _parts(inputs: Sequence[Any], axis: int) -> list[tuple[slice, ...]]:
    edges = itertools.accumulate([x.shape[axis] for x in inputs], initial=0)
    return [(*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise(edges)]


def _gathering(x: Array, lines: list[Borders]) -> Runner:
    """In one launch. The leading axes that are not padded count as channels."""
    kept = next((i for i, line in enumerate(lines) if line.outsize > line.size), x.ndim - 1)
    as_map, shape = (1, -1, *x.shape[kept:]), tuple(line.outsize for line in lines)
    gather = resampling.prepare_sums(x.reshape(as_map), tuple(lines[kept:]))
    return lambda node, inputs: (gather((inputs[0].reshape(as_map),), ())[0].reshape(shape),)


def _pad(node: Any, inputs: Sequence[Array]) -> Runner:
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
    if not (device_of(x).is_host or value):
        return _gathering(x, [Borders(n, pair[0], pair[1], mode) for pair, n in pairs])
    shape = tuple(sum(pair) + n for pair, n in pairs)
    copy, inside = (
        copying.prepare(x, x.size),
        tuple(slice(pair[0], pair[0] + n) for pair, n in pairs),
    )

    def forward(node: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        copy((inputs[0], (y := _empty(inputs[0], shape))[inside]), ())
        tapes.note_other_work()
        for axis, (pair, _) in enumerate(pairs):
            along = y.swapaxes(0, axis)
            for side, width in zip((along, along[::-1]), pair, strict=True):
                if width:
                    side[:width] = value if is_constant else side[_BORDERS[mode](width)]
        return (y,)

    return forward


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
    direct_row(Cast, ANYWHERE, _cast),
    forward_row(Concat, ANYWHERE, _concat),
    quick_row(Concat, _split),
    forward_row(Pad, ANYWHERE, _pad),
    direct_row(GetItemGrad, ANYWHERE, _crop_gradient),
    direct_row(Depth2Space, ANYWHERE, _depth_to_space),
    direct_row(Space2Depth, ANYWHERE, _space_to_depth),
    *map(by_gradient_node, (Cast, Depth2Space, Space2Depth)),
    quick_row(Reshape, _reshape_back),
]
