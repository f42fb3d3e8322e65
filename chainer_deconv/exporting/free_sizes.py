"""Make an exported graph follow the sizes of its inputs, or refuse.

A model's Python works out crops and target sizes from ``x.shape``, and the graph sees only numbers.
The survey has each such number at many sizes. Exports at a few of them tell which constant is which
number. Each is rewritten as a formula that holds at all of them. Any other difference is refused.
"""

import contextlib
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np
from chainer.functions.array import broadcast, reshape
from onnx import helper, numpy_helper
from onnx_chainer import onnx_helper

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.replacing import replace
from chainer_deconv.exporting import formulas
from chainer_deconv.exporting.conversion import Conversion
from chainer_deconv.exporting.survey import CHANGES, Survey, whole_numbers
from chainer_deconv.tracing.trace import Origin, Untraceable

_MOST_GROWTH = 64  # of an input that really runs, over the example, unless it is small anyway
_SMALL = 1 << 22
_SKIPPING = [
    (reshape, "reshape", reshape.Reshape),
    (broadcast, "broadcast_to", broadcast.BroadcastTo),
]


class Sample(NamedTuple):
    """One export, without its weights."""

    nodes: list[Any]
    arrays: dict[str, Shape]  # what tells the initializers apart
    conversion: Conversion

    @classmethod
    def of(cls, graph: Any, conversion: Conversion) -> "Sample":
        arrays = {each.name: (*each.dims, zlib.crc32(each.raw_data)) for each in graph.initializer}
        return cls(
            [type(n).FromString(n.SerializeToString()) for n in graph.node], arrays, conversion
        )


@contextlib.contextmanager
def every_node(is_needed: bool) -> Iterator[None]:
    """These functions make no node at a size at which they change nothing."""
    with contextlib.ExitStack() as undo:
        for home, name, kind in _SKIPPING * is_needed:
            for owner in home, chainer.functions:
                undo.callback(replace(owner, name, functools.partial(_applied, kind)))
        yield


def _applied(kind: type, stock: Any, x: Any, shape: Any) -> Any:
    return kind(shape).apply((x,))[0] if x.shape == shape else stock(x, shape)


def telling_sizes(survey: Survey) -> list[int]:
    """Few and small ones, at which no two numbers seem to be in line unless they always are."""
    costs = np.array([sum(map(math.prod, shapes)) for shapes in survey.shapes], "d")
    # Near the example's, where converters take no short cuts for axes of one pixel.
    order = np.argsort(abs(np.log(costs / costs[0])) + 9 * (costs < costs[0]), kind="stable")
    series, chosen = [*map(np.array, survey.series)], [0]
    for (y, origin), x in itertools.product(
        zip(series, survey.series.values(), strict=True), [costs * 0, *series]
    ):
        while found := formulas.line(x[chosen], y[chosen]):
            if not len(misses := order[(found[0] * x + found[1] != y)[order]]):
                break
            if costs[misses[0]] > max(_MOST_GROWTH * costs[0], _SMALL):
                raise Untraceable(CHANGES, origin)
            chosen.append(misses[0])
    # What a converter derives may depend on a remainder.
    for axis in np.array([[*itertools.chain(*shapes)] for shapes in survey.shapes]).T:
        for more in 1, 2, 3:
            chosen += order[axis[order] == axis[0] + more][:1].tolist()
    return [*dict.fromkeys(chosen)]


def follow(graph: Any, samples: Sequence[Sample], survey: Survey, chosen: list[int]) -> None:
    """The first sample is that of `graph`, which is changed."""
    example, nodes, series = samples[0], [], [*map(np.array, survey.series)]
    known: dict[Shape, tuple[str, int, Array]] = {}  # by sizes in the samples

    @functools.cache
    def everywhere(values: Shape) -> Array | None:
        lines = ((formulas.line(each[chosen], np.array(values)), each) for each in series)
        return next((found[0] * each + found[1] for found, each in lines if found), None)

    def learn(names: Sequence[str]) -> None:
        for name in filter(example.conversion.shapes.__contains__, names):
            for axis, sizes in enumerate(
                zip(*[s.conversion.shapes[name] for s in samples], strict=False)
            ):
                if len({*sizes}) > 1 and everywhere(sizes) is not None:
                    known.setdefault(sizes, (name, axis, everywhere(sizes)))

    def find(origin: Origin, values: Shape) -> tuple[formulas.Formula, list[tuple[str, int]]]:
        sources, wide = [*known.values()], everywhere(values)
        if wide is None or not (formula := formulas.fitted([each[2] for each in sources], wide)):
            raise Untraceable(CHANGES, origin)
        return formula, [sources[i][:2] for i in formula.sources]

    learn([each.name for each in graph.input if each.name not in example.arrays])
    for position, node in enumerate(example.nodes):
        twins = [each.nodes[min(position, len(each.nodes) - 1)] for each in samples]
        origin = example.conversion.origins[node.name.partition("_tmp_")[0]]
        if len({*map(_form, twins, samples)}) > 1:
            raise Untraceable(CHANGES, origin)
        if all(twin.attribute == node.attribute for twin in twins):
            nodes.append(node)
        else:
            nodes += _computed(twins, functools.partial(find, origin), origin)
        learn(node.output)
    if len({len(each.nodes) for each in samples}) > 1:
        raise Untraceable(CHANGES, Origin("its results"))
    del graph.node[:]
    graph.node.extend(nodes)


def _form(node: Any, sample: Sample) -> object:
    return node.op_type, *node.output, *(sample.arrays.get(name, name) for name in node.input)


def _computed(twins: list[Any], find: Callable[[Shape], Any], origin: Origin) -> Any:
    """Nodes that give each sample's value of a constant."""
    if twins[0].op_type != "Constant":
        raise Untraceable(CHANGES, origin)
    arrays = [numpy_helper.to_array(each.attribute[0].t) for each in twins]
    first, (name,) = arrays[0], twins[0].output
    if any(each.shape != first.shape for each in arrays) or first.ndim > 1:
        raise Untraceable(CHANGES, origin)
    numbers, is_divisor = whole_numbers(np.ravel(arrays), origin)
    onnx_helper.set_func_name(f"{name}_follows")
    graph = onnx_helper.GraphBuilder()

    def op(kind: str, *inputs: Any, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else constant([each]) for each in inputs]
        return graph.op(kind, names, **attributes)

    def constant(values: Any) -> Any:
        return op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    items = []
    for values in (numbers[i :: first.size] for i in range(first.size)):
        if len(set(values)) == 1:
            items.append(constant(values[:1]))
            continue
        formula, sources = find(values)
        sizes = [op("Gather", op("Shape", source), axis) for source, axis in sources]
        item = size = op(formula.join, *sizes) if formula.join else sizes[0]
        if (formula.slope, formula.offset) != (1, 0):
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
