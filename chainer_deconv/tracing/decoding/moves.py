"""Decode functions that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.slots import spelled_out
from chainer_deconv.operations import moves
from chainer_deconv.tracing.decoding.table import Outputs, Writer, decodes, reshaped
from chainer_deconv.tracing.trace import Value


def indexed(t: Writer, x: Value, index: Sequence[Any]) -> Value | None:
    if not all(
        each is None or each is ... or type(each) in (slice, int) or isinstance(each, np.integer)
        for each in index
    ):
        return None
    shape = np.broadcast_to(0, x.shape)[(*index, ...) if ... not in index else tuple(index)].shape
    parts = []
    for axis, entry in enumerate(
        each for each in spelled_out(index, len(x.shape)) if each is not None
    ):
        last, part = x.shape[axis] - 1, range(x.shape[axis])[entry]
        part = part if isinstance(part, range) else range(part, part + 1)
        stop = entry.indices(last + 1)[1] if isinstance(entry, slice) else part.stop
        if part.step < 0:
            x, part = t.add(moves.Flip(axis), x), range(last - part.start, last - stop, -part.step)
        else:
            part = range(part.start, stop, part.step)
        parts.append(part)
    if parts != [*map(range, x.shape)] or any(each.step > 1 for each in parts):
        x = t.add(moves.Crop.to(parts, x.shape), x)
    return reshaped(t, x, shape)


@decodes("GetItem")
def _get_item(t: Writer, node: Any, x: Value) -> Outputs:
    lists = [each for each in node.slices if type(each) in (list, np.ndarray)]
    if len(lists) != 1 or np.ndim(lists[0]) != 1:
        return indexed(t, x, node.slices)
    # As in x[:, [2, 1, 0]].
    index = [0 if each is lists[0] else each for each in node.slices]
    is_whole = [each is ... or (type(each) is slice and each == slice(None)) for each in index]
    if is_whole.count(False) > 1:
        return None
    return t.along(node, x, (spelled_out(index, len(x.shape)).index(0),))


@decodes("Flip FlipLR FlipUD")
def _flip(t: Writer, node: Any, x: Value) -> Outputs:
    axis = getattr(node, "axis", int(type(node).__name__ == "FlipLR"))
    return t.add(moves.Flip(axis % len(x.shape)), x)


@decodes("Reshape Squeeze ExpandDims")
def _reshape(t: Writer, node: Any, x: Value) -> Outputs:
    return reshaped(t, x, node.forward((np.broadcast_to(np.float32(0), x.shape),))[0].shape)


@decodes("Moveaxis Rollaxis Swapaxes Transpose")
def _permute(t: Writer, node: Any, x: Value) -> Outputs:
    # Each axis of the stand-in has its own number for a size.
    (moved,) = node.forward((np.broadcast_to(np.float32(0), range(len(x.shape))),))
    return t.add(moves.Permute(moved.shape), x)


def broadcast(t: Writer, x: Value, shape: Shape) -> Value:
    old = (0,) * (len(shape) - len(x.shape)) + x.shape
    sizes = tuple([int(new) * int(new != size) for new, size in zip(shape, old, strict=True)])
    return t.add(moves.Broadcast(sizes), x) if any(sizes) else x


@decodes("BroadcastTo Broadcast")
def _broadcast_to(t: Writer, node: Any, *inputs: Value) -> Outputs:
    shape = getattr(node, "_shape", None) or np.broadcast_shapes(*[x.shape for x in inputs])
    return None if 0 in shape else [broadcast(t, x, shape) for x in inputs]


@decodes("Repeat")
def _repeat(t: Writer, node: Any, x: Value) -> Outputs:
    if node.axis is None:
        return None
    if len(node.repeats) > 1 or not node.repeats[0]:
        return t.along(node, x, (node.axis % len(x.shape),))
    axis, (count,) = node.axis % len(x.shape) + 1, node.repeats
    before, after = x.shape[:axis], x.shape[axis:]
    wide = broadcast(t, reshaped(t, x, (*before, 1, *after)), (*before, count, *after))
    return reshaped(t, wide, (*before[:-1], before[-1] * count, *after))


@decodes("Tile")
def _tile(t: Writer, node: Any, x: Value) -> Outputs:
    counts = (1,) * (len(x.shape) - len(node.reps)) + tuple(node.reps)
    shape = (1,) * (len(counts) - len(x.shape)) + x.shape
    if 0 in counts or any(min(pair) > 1 for pair in zip(counts, shape, strict=True)):
        axes = tuple([axis for axis, count in enumerate(counts) if count != 1])
        return t.along(node, x, axes) if shape == x.shape else None
    return broadcast(t, reshaped(t, x, shape), tuple(map(max, counts, shape)))


@decodes("Depth2Space Space2Depth")
def _shuffle(t: Writer, node: Any, x: Value) -> Outputs:
    (n, c, h, w), r = x.shape, node.r
    if type(node).__name__ == "Depth2Space":
        shapes, order = (
            [(n, r, r, c // r**2, h, w), (n, c // r**2, h * r, w * r)],
            (0, 3, 4, 1, 5, 2),
        )
    else:
        shapes, order = (
            [(n, c, h // r, r, w // r, r), (n, c * r**2, h // r, w // r)],
            (0, 3, 5, 1, 2, 4),
        )
    if math.prod(shapes[0]) != math.prod(x.shape):
        return None
    return reshaped(t, t.add(moves.Permute(order), reshaped(t, x, shapes[0])), shapes[1])


@decodes("Concat Stack")
def _concat(t: Writer, node: Any, *inputs: Value) -> Outputs:
    is_stack = type(node).__name__ == "Stack"
    axis = node.axis % (len(inputs[0].shape) + is_stack)
    if is_stack:
        inputs = tuple([reshaped(t, x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs])
    return t.add(moves.Concat(axis), *inputs)


@decodes("Dstack Hstack Vstack")
def _concat_by_name(t: Writer, node: Any, *inputs: Value) -> Outputs:
    axis = "VHD".index(type(node).__name__[0])
    return t.add(moves.Concat(axis), *inputs) if len(inputs[0].shape) > max(axis, 1) else None


@decodes("Separate SplitAxis")
def _split(t: Writer, node: Any, x: Value) -> Outputs:
    axis = node.axis % len(x.shape)
    entries: Sequence[Any] = range(size := x.shape[axis])
    if hasattr(node, "sections"):
        edges = range(0, size, size // node.sections)[1:] if node.indices is None else node.indices
        entries = [*map(slice, [0, *map(int, edges)], [*map(int, edges), None])]
    return [indexed(t, x, (*[slice(None)] * axis, each)) for each in entries]  # type: ignore[misc]


@decodes("Pad")
def _pad(t: Writer, node: Any, x: Value) -> Outputs:
    widths, value = np.asarray(node.pad_width), node.keywords.get("constant_values", 0)
    keywords = node.keywords.keys() - ({"constant_values"} if node.mode == "constant" else set())
    if widths.dtype.kind != "i" or widths.min() < 0 or 0 in x.shape:
        return None
    pairs = tuple(map(tuple, np.broadcast_to(widths, (len(x.shape), 2)).tolist()))
    pad = moves.Pad(pairs, node.mode, float(value) if np.isscalar(value) else 0)  # type: ignore[arg-type]
    if node.mode not in moves.PAD_MODES or not np.isscalar(value) or keywords:
        reason = f"mode={node.mode!r} looks at the whole input"
        return t.foreign(node, [x], like=pad.specs(x)[0], reason=reason)
    if node.mode not in moves.MIRRORS:
        return t.add(pad, x)
    # A mirror that is wider than the array is several, each of a whole period.
    left, sizes = np.array(pairs).reshape(-1, 2), np.array(x.shape)[:, None]
    if (flat := left * (sizes == 1)).any():
        x, left = t.add(moves.Pad(tuple(map(tuple, flat.tolist())), "edge"), x), left - flat
    while left.any():
        now = np.minimum(left, sizes - moves.MIRRORS[node.mode])
        x, left = t.add(moves.Pad(tuple(map(tuple, now.tolist())), node.mode), x), left - now
    return x
