"""Make an exported graph follow the sizes of its inputs, or refuse.

A model's Python works out crops and target sizes from ``x.shape``, and the graph sees only numbers.
So the model is exported at other sizes too. A constant that differs is rewritten as a formula of
the size of an earlier array. Any other difference is refused.
"""

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper
from onnx_chainer import onnx_helper

from chainer_deconv.core.integers import Shape
from chainer_deconv.exporting.recording import Recording


class Sample(NamedTuple):
    """One export, without its weights."""

    nodes: list[Any]
    arrays: dict[str, Shape]  # what tells the initializers apart
    recording: Recording

    @classmethod
    def of(cls, graph: Any, recording: Recording) -> "Sample":
        arrays = {each.name: (*each.dims, zlib.crc32(each.raw_data)) for each in graph.initializer}
        return cls(
            [type(n).FromString(n.SerializeToString()) for n in graph.node], arrays, recording
        )


class Formula(NamedTuple):
    """``slope * size + offset + steps * ((size + shift) // unit)``."""

    slope: int
    offset: int = 0
    steps: int = 0
    shift: int = 0
    unit: int = 1

    def of(self, size: Any) -> Any:
        return self.slope * size + self.offset + self.steps * ((size + self.shift) // self.unit)


def other_samples(
    shapes: Sequence[Shape], declared: Sequence[Any], export: Callable[[list[Shape]], Sample | None]
) -> Iterator[Sample]:
    """Change each free size by itself, and then all at once. The model may take only some."""
    free: dict[object, list[tuple[int, int]]] = {}
    for number, (shape, given) in enumerate(zip(shapes, declared, strict=True)):
        for axis, (size, name) in enumerate(zip(shape, given, strict=True)):
            if name != size:
                free.setdefault((name or (number, axis), size), []).append((number, axis))

    def changed(sizes: dict[tuple[int, int], int]) -> list[Shape]:
        return [
            tuple(sizes.get((number, axis), size) for axis, size in enumerate(shape))
            for number, shape in enumerate(shapes)
        ]

    for places in free.values():
        n = shapes[places[0][0]][places[0][1]]
        searches = [(3, [n + 1, n + 2, n + 3, n + 4, n + 8, n + 16, n + 32, n + 64]), (1, [n // 2])]
        if places[0][1]:  # Far enough to pass a rounding to some multiple.
            searches.append((1, [2 * n + 67, 2 * n + 64, 3 * n]))
        for wanted, sizes in searches:
            found = (export(changed(dict.fromkeys(places, size))) for size in sizes if size)
            yield from (
                sample for _, sample in zip(range(wanted), filter(None, found), strict=False)
            )
    doubled = {(n, axis): 2 * shapes[n][axis] for places in free.values() for n, axis in places}
    if doubled and (sample := export(changed(doubled))):
        yield sample


def follow(graph: Any, samples: Sequence[Sample]) -> None:
    """The first sample is that of `graph`, which is changed."""
    example, nodes = samples[0], []
    inputs = example.recording.shapes.keys() - example.arrays
    known = [each.name for each in graph.input if each.name in inputs]
    for position, node in enumerate(example.nodes):
        twins = [each.nodes[min(position, len(each.nodes) - 1)] for each in samples]
        origin = example.recording.origins[node.name.partition("_tmp_")[0]]
        pairs = zip(twins, samples, strict=True)
        if len({_form(twin, sample) for twin, sample in pairs}) > 1:
            raise _refusal(origin)
        if all(twin.attribute == node.attribute for twin in twins):
            nodes.append(node)
        else:
            nodes += _computed(twins, functools.partial(_find, samples, known, origin), origin)
        known += [name for name in node.output if name in example.recording.shapes]
    if len({len(each.nodes) for each in samples}) > 1:
        raise _refusal("what follows its result")
    del graph.node[:]
    graph.node.extend(nodes)


def _form(node: Any, sample: Sample) -> object:
    return node.op_type, *node.output, *(sample.arrays.get(name, name) for name in node.input)


def _refusal(origin: str) -> ValueError:
    return ValueError(
        f"the model cannot be exported with these input_shapes, because of {origin}: it changes "
        "with the input's size in a way that the graph cannot follow. Fix that size, or, below "
        "opset 11, raise opset_version"
    )


def _computed(twins: list[Any], find: Callable[[Any], Any], origin: str) -> Any:
    """Nodes that give each sample's value of a constant."""
    if twins[0].op_type != "Constant":
        raise _refusal(origin)
    arrays = [numpy_helper.to_array(each.attribute[0].t) for each in twins]
    first, (name,) = arrays[0], twins[0].output
    if any(each.shape != first.shape for each in arrays) or first.ndim > 1:
        raise _refusal(origin)
    # Chainer divides by multiplying.
    if is_divisor := first.dtype.kind == "f" and bool(np.any(np.mod(arrays, 1))):
        with np.errstate(all="ignore"):
            divisors = np.round(1 / np.array(arrays, "d"))
            if not np.array_equal((1 / divisors).astype(first.dtype), arrays):
                raise _refusal(origin)
        arrays = list(divisors)
    onnx_helper.set_func_name(f"{name}_follows")
    graph = onnx_helper.GraphBuilder()

    def op(kind: str, *inputs: Any, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else constant([each]) for each in inputs]
        return graph.op(kind, names, **attributes)

    def constant(values: Any) -> Any:
        return op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    items = []
    for values in np.array(arrays, np.int64).reshape(len(arrays), -1).T:
        if len(set(values)) == 1:
            items.append(constant(values[:1]))
            continue
        source, axis, formula = find(values)
        item = size = op("Gather", op("Shape", source), axis)
        if formula != Formula(1):
            item = op("Add", op("Mul", size, formula.slope), formula.offset)
        if formula.steps:
            units = op("Div", op("Add", size, formula.shift), formula.unit)
            item = op("Add", item, op("Mul", units, formula.steps))
        items.append(item)
    shaped = op("Reshape", op("Concat", *items, axis=0), constant(first.shape))
    value = op("Cast", shaped, to=helper.np_dtype_to_tensor_dtype(first.dtype))
    if is_divisor:
        op("Reciprocal", value)
    return graph.nodes([name])


def _find(samples: Sequence[Sample], known: list[str], origin: str, values: Any) -> Any:
    """An array, its axis and a formula: the simplest that gives these values."""
    sources: dict[Shape, tuple[str, int]] = {}
    for name in known:
        for axis, sizes in enumerate(
            zip(*(s.recording.shapes[name] for s in samples), strict=False)
        ):
            if len(set(sizes)) > 1:
                sources.setdefault(sizes, (name, axis))
    for formulas in _same, _lines, _roundings:
        for sizes, source in sources.items():
            array = np.array(sizes)
            fits = [each for each in formulas(array, values) if all(each.of(array) == values)]
            if len(fits) == 1:
                return *source, fits[0]
    raise _refusal(origin)


def _same(sizes: Any, values: Any) -> list[Formula]:
    return [Formula(1)]


def _lines(sizes: Any, values: Any) -> list[Formula]:
    low, high = sizes.argmin(), sizes.argmax()
    slope = int((values[high] - values[low]) // (sizes[high] - sizes[low]))
    offset = int(values[low] - slope * sizes[low])
    # Any two points lie on a line.
    return [Formula(slope, offset)] * (slope > 0 and (len(set(sizes)) > 2 or not offset))


def _roundings(sizes: Any, values: Any) -> Iterator[Formula]:
    """A quotient or a multiple, rounded down or up, and the pad that makes a multiple."""
    for unit in range(2, 257):
        shifts = (0, unit - 1) if np.any(sizes % unit) else (0,)
        yield from (Formula(0, 0, steps, shift, unit) for steps in (1, unit) for shift in shifts)
        yield Formula(-1, 0, unit, unit - 1, unit)
