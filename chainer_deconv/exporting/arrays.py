"""Converters of functions that move pixels: resizing, padding, indexing and the like."""

import itertools
import re
from typing import Any

import numpy as np
from chainer.functions.array import resize_images

from chainer_deconv.exporting.builder import END, Builder, converts


@converts("ResizeImages")
def _resize(g: Builder, node: Any, x: str) -> str:
    outsize, is_nearest = (int(node.out_H), int(node.out_W)), node.mode == "nearest"
    if g.opset >= 11 and not is_nearest:
        rule, unused = "align_corners" if node.align_corners else "half_pixel", np.zeros(0, "f")
        sizes = [*g.shape[:2], *outsize]
        options = {"mode": "linear", "coordinate_transformation_mode": rule}
        return g.op("Resize", x, unused, unused, sizes, **options)
    if g.opset >= 11 and g.conversion.has_free_sizes:
        for axis, size in enumerate(outsize, start=2):
            x = g.op("Gather", x, _nearest(g, g.shape[axis], size), axis=axis)
        return x
    *starts, rows, columns = resize_images.compute_indices_and_weights(
        outsize, g.shape[2:], node.mode, node.align_corners, np
    )
    factors = [out // size for out, size in zip(outsize, g.shape[2:], strict=True)]
    repeated = map(np.repeat, map(np.arange, g.shape[2:]), factors)
    if is_nearest and all(map(np.array_equal, starts, repeated)):
        return g.enlarge(x, [1, 1, *factors])
    for axis, start, weights in (2, starts[0], rows[:, None]), (3, starts[1], columns):
        places = start.astype(np.int64)
        first = g.op("Gather", x, places, axis=axis)
        if not is_nearest:
            second = g.op("Gather", x, np.minimum(places + 1, g.shape[axis] - 1), axis=axis)
            shares = (first, (1 - weights).astype(g.dtype)), (second, weights.astype(g.dtype))
            first = g.op("Add", *(g.op("Mul", *share) for share in shares))
        x = first
    return x


def _nearest(g: Builder, size: int, outsize: int) -> str:
    """In float64, as Chainer has it. Resize works in float32, and picks other pixels at times."""
    zero, one, old, new = (np.array(each, "d") for each in (0, 1, size, outsize))
    return g.cast(g.op("Mul", g.op("Range", zero, new, one), g.op("Div", old, new)), np.int64)


@converts("Pad")
def _pad(g: Builder, node: Any, x: str) -> str:
    widths = np.broadcast_to(node.pad_bw, (len(g.shape), 2))
    (befores, afters), values = (
        widths.T.tolist(),
        np.unique(node.keywords.get("constant_values", 0)),
    )
    copies = node.mode in ("edge", "reflect", "symmetric", "wrap") and not node.keywords
    if node.mode == "constant" and len(values) == 1:
        return g.pad(x, befores, afters, values.item())
    if not copies:
        raise ValueError(f"mode={node.mode!r} with {node.keywords} has no counterpart in ONNX")
    if node.mode == "edge" or (node.mode == "reflect" and all(widths.max(1) < g.shape)):
        return g.pad(x, befores, afters, mode=node.mode)
    for axis in np.flatnonzero(widths.any(1)).tolist():
        places = np.pad(np.arange(g.shape[axis], dtype=np.int64), widths[axis], node.mode)
        x = g.op("Gather", x, places, axis=axis)
    return x


def _is_integer(index: Any) -> bool:
    return np.ndim(index) == 0 and np.asarray(index).dtype.kind in "iu"


def _is_basic(index: Any) -> bool:
    return index is None or index is ... or isinstance(index, slice) or _is_integer(index)


def _is_ours_to_index(request: Any) -> bool:
    """Chainer's converter gathers rightly if all that are not slices stand side by side."""
    indices = [each.get() if hasattr(each, "get") else each for each in request.func.slices]
    arrays = [np.asarray(each) for each in indices if not _is_basic(each)]
    places = [i for i, each in enumerate(indices) if _is_integer(each) or not _is_basic(each)]
    if arrays and (
        any(each.dtype == bool for each in arrays)
        or places[-1] - places[0] >= len(places)
        or (len(arrays) > 1 and (places[0] or any(each.ndim > 1 for each in arrays)))
    ):
        raise ValueError("it indexes with a mask, or with arrays in a way that ONNX lacks")
    return not arrays


@converts("GetItem", when=_is_ours_to_index)
def _index(g: Builder, node: Any, x: str) -> str:
    unnamed = len(g.shape) - sum(each is not None and each is not ... for each in node.slices)
    cuts, axis = [], 0
    dropped: list[int] = []
    added: list[int] = []
    for index in node.slices:
        if index is None:
            added.append(axis - len(dropped) + len(added))
        elif _is_integer(index):
            cuts.append((axis, int(index), int(index) + 1 or END, 1))
            dropped.append(axis)
        elif index is not ... and index != slice(None):
            step = int(index.step or 1)
            first, last = (0, END) if step > 0 else (-1, -END)
            start = first if index.start is None else int(index.start)
            cuts.append((axis, start, last if index.stop is None else int(index.stop), step))
        axis += unnamed if index is ... else index is not None
    x = g.slice(x, *zip(*cuts, strict=True)) if cuts else x
    x = g.op("Squeeze", x, axes=dropped) if dropped else x
    return g.op("Unsqueeze", x, axes=added) if added else x


@converts("Transpose", "Rollaxis")
def _permute(g: Builder, node: Any, x: str) -> str:
    # Its own forward pass moves the axes of an empty array whose sizes number them.
    (moved,) = node.forward((np.empty(range(len(g.shape))),))
    return g.op("Transpose", x, perm=moved.shape) if g.shape else x


@converts("Flip", "FlipLR", "FlipUD")
def _flip(g: Builder, node: Any, x: str) -> str:
    axis = getattr(node, "axis", int(type(node).__name__ == "FlipLR"))
    return g.slice(x, [axis % len(g.shape)], [-1], [-END], [-1])


@converts("Squeeze")
def _squeeze(g: Builder, node: Any, x: str) -> str:
    ones = [axis for axis, size in enumerate(g.shape) if size == 1]
    axes = ones if node.axis is None else [axis % len(g.shape) for axis in node.axis]
    return g.op("Squeeze", x, axes=axes) if axes else x


@converts("Identity")
def _identity(g: Builder, node: Any, *names: str) -> list[str]:
    return list(names)


@converts("Separate")
def _separate(g: Builder, node: Any, x: str) -> list[str]:
    axis = node.axis % len(g.shape)
    return [g.op("Gather", x, np.array(i, np.int64), axis=axis) for i in range(g.shape[axis])]


@converts("SplitAxis")
def _split(g: Builder, node: Any, x: str) -> list[str]:
    axis = node.axis % len(g.shape)
    if node.indices is None:
        parts = g.graph.op("Split", [x], num_outputs=node.sections, axis=axis)
        return [parts] if isinstance(parts, str) else list(parts)
    edges = [0, *map(int, node.indices), END]
    return [g.slice(x, [axis], [start], [end]) for start, end in itertools.pairwise(edges)]


@converts("Tile")
def _tile(g: Builder, node: Any, x: str) -> str:
    counts = np.atleast_1d(node.reps).tolist()
    lacking = len(counts) - len(g.shape)
    x = g.op("Unsqueeze", x, axes=list(range(lacking))) if lacking > 0 else x
    return g.op("Tile", x, [1] * -lacking + counts)


def _holds_a_loose_array(request: Any) -> bool:
    node = request.func
    name = request.context.get_name(node.indices if hasattr(node, "indices") else node.condition)
    return re.fullmatch(r"v\d+", name) is not None  # The name of what it has not met before.


@converts("Where", "Permutate", when=_holds_a_loose_array)
def _refuse(g: Builder, node: Any, *names: str) -> str:
    """The array may have been made of the example, so it cannot pass for a constant."""
    raise ValueError("its condition or order must be an input of the model")
