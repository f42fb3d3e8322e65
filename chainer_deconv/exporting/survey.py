"""Trace a model for its export: once to see that it is a fixed graph, and then at many sizes."""

import contextlib
import math
import numbers
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np
from onnx_chainer import mapping
from onnx_chainer.replace_func import WrappedFunctionNode

from chainer_deconv import tracing
from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.graph.checks import array_of
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.graph.recognition import function_of
from chainer_deconv.operations.base import Spec
from chainer_deconv.tracing import foreign, tracer
from chainer_deconv.tracing.trace import Origin, Untraceable

EVERY_SIZE = 300  # up to this, and as far around the example's
EVERY_BATCH = 17
LARGE = [size + more for size in (384, 512, 1024, 2048, 4096, 8192) for more in (0, 1)]

CUT_OFF = "the graph is cut there, so what depends on the input would become a constant"
CHANGES = "it changes with the input's size in a way that the graph cannot follow"


class Row(NamedTuple):
    """One node at one size."""

    origin: Origin
    form: tuple[Any, ...]  # what must stay as it is
    options: list[float]
    sizes: list[int]  # of its inputs and outputs


class Survey(NamedTuple):
    """The first size is the example's."""

    shapes: list[list[Shape]]  # of the inputs, at each size
    series: dict[Shape, Origin]  # each whole number that changes, at each size
    varying: set[tuple[str, str]]  # the labels and lines of nodes whose options change


class Surveyor:
    def __init__(self, model: Any, args: Any, train: bool) -> None:
        def call(*arguments: Any, **named: Any) -> Any:
            found = self.model.twins.of(model)(*arguments, **named)
            ids = [*map(id, structures.flattened(found)[1])]
            self.firsts = [*map(ids.index, ids)]
            return found

        self.model, self.args = tracing.Model(call, train=train), args
        self.firsts = list[int]()  # for each result, the first that is the same variable
        self.examples = [
            each
            for each in map(array_of, structures.flattened(args)[1])
            if isinstance(each, ARRAYS)
        ]
        self.shapes = [each.shape for each in self.examples]

    def check(self) -> set[Origin]:
        """Gives the nodes that the results need.

        Other errors may come from the zeros that unknown functions get. The real run tells.
        """
        nodes = set()

        def observe(t: tracer.Tracer, node: Any, inputs: Sequence[Any], decode: Any) -> Any:
            for each in filter(lambda x: tracer.is_placeholder(array_of(x)), inputs):
                if array_of(each).variable() is not each:
                    raise Untraceable(CUT_OFF, t.origin, "Pass the variable itself")
            if isinstance(node, tracer.Rounding):
                raise Untraceable(CUT_OFF, t.origin._replace(label=node.name))
            nodes.add(t.origin)
            return _wrapped(t, node, inputs, decode)

        try:
            with mapping.patch_functions():
                arguments, named = self._given(self.shapes)
                self.model.observer = observe
                trace = self.model.trace(device_of(self.examples[0]), *arguments, **named)
        except Untraceable:
            raise
        except Exception:
            return set()
        # An unpooling that takes only a pooling's indices finds them by itself.
        return {s.origin for s in trace.steps if not s.origin.label.startswith("MaxPool")} & nodes

    def survey(self, declared: Sequence[Any]) -> Survey:
        first, shapes = self._rows(self.shapes), [self.shapes]
        options, sizes = ([[n for row in first for n in row[i]]] for i in (2, 3))
        for other in _other_shapes(self.shapes, declared):
            self.model.runs_foreign = (
                sum(map(np.prod, other)) < 64 * sum(map(np.prod, self.shapes)) + 1e6
            )
            try:
                rows = self._rows(other)
            except Exception:  # The model may take only some sizes.
                continue
            if any(0 in row.sizes for row in rows) > any(0 in row.sizes for row in first):
                continue
            for row, twin in zip([*first, None], [*rows, None], strict=False):
                if (row and row.form) != (twin and twin.form):
                    raise Untraceable(CHANGES, (row or twin).origin)  # type: ignore[union-attr]
            shapes.append(other)
            options.append([n for row in rows for n in row.options])
            sizes.append([n for row in rows for n in row.sizes])
        found = Survey(shapes, {}, set())
        for table, part in (options, 2), (sizes, 3):
            origins = [row.origin for row in first for _ in row[part]]
            for column, origin in zip(zip(*table, strict=True), origins, strict=True):
                if len({*column}) > 1:
                    found.series.setdefault(whole_numbers(np.array(column), origin)[0], origin)
                    found.varying.update([origin[:2]] * (table is options))
        return found

    def resized(self, shapes: Sequence[Shape]) -> Any:
        """The examples, repeated or cut, so that labels stay valid."""
        pairs = zip(self.examples, shapes, strict=True)
        return self._with([device_of(x).xp.resize(x, shape) for x, shape in pairs])

    def _with(self, leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        return structures.mapped(
            lambda each: next(remaining) if isinstance(array_of(each), ARRAYS) else each, self.args
        )

    def _given(self, shapes: Sequence[Shape]) -> tuple[Sequence[Any], dict[str, Any]]:
        given = self._with([*map(tracing.Input, shapes, [x.dtype for x in self.examples])])
        if isinstance(given, dict):
            return (), given
        return given if isinstance(given, list | tuple) else [given], {}

    def _rows(self, shapes: Sequence[Shape]) -> list[Row]:
        rows = []

        def observe(t: tracer.Tracer, node: Any, inputs: Sequence[Any], decode: Any) -> Any:
            form, options = list[Any]([t.origin.label]), list[float]()
            constants = [x for x in map(array_of, inputs) if not tracer.is_placeholder(x)]
            for leaf in _leaves([vars(function_of(node)), constants]):
                is_number = (
                    isinstance(leaf, numbers.Real)
                    and not isinstance(leaf, bool)
                    and math.isfinite(leaf)
                )
                form.append(float if is_number else leaf)
                options += [leaf] * bool(is_number)
            outputs = _wrapped(t, node, inputs, decode)
            sizes = [n for each in (*inputs, *outputs) for n in each.shape]
            rows.append(Row(t.origin, (*form, len(sizes)), options, sizes))
            return outputs

        with mapping.patch_functions():
            self.model.trace_once(device_of(self.examples[0]), *self._given(shapes), observe)
        return rows


def whole_numbers(values: Array, origin: Origin) -> tuple[Shape, bool]:
    """And whether they are the values' reciprocals: Chainer divides by multiplying."""
    if is_divisor := values.dtype.kind == "f" and bool(np.any(values % 1)):
        with np.errstate(all="ignore"):
            divisors = np.round(1 / values.astype("d"))
            if not np.allclose(1 / divisors, values, 2 * max(np.finfo(values.dtype).eps, 1e-7), 0):
                raise Untraceable(CHANGES, origin)
        values = divisors
    return tuple(values.astype(np.int64).tolist()), is_divisor


def _leaves(value: Any) -> Iterator[Any]:
    """Of a node's attributes. An array of a few integers is taken for options, as a pad's are."""
    if tracer.is_placeholder(value):
        yield None
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, ARRAYS):
        if value.dtype.kind in "iu" and value.size <= 32:
            yield from value.ravel().tolist()
        elif value.ndim == 1 and value.size and (value == value[0]).all():
            yield float(value[0])
        elif 0 not in value.strides:  # A sample of it shows a map that follows the size.
            sample = value.ravel()[:: value.size // 64 + 1]
            yield value.shape, zlib.crc32(sample.tobytes())
    elif hasattr(value, "__dataclass_fields__"):
        yield from _leaves([getattr(value, name) for name in value.__dataclass_fields__])
    else:
        yield (
            value
            if isinstance(value, numbers.Real) and value == value
            else str(value)
            if isinstance(value, str | numbers.Real | None)
            else type(value)
        )


def _wrapped(t: tracer.Tracer, node: Any, inputs: Sequence[Any], decode: Any) -> Any:
    """What ``as_funcnode`` wraps has a converter of its own, so it may read values."""
    if not isinstance(node, WrappedFunctionNode):
        return decode()
    values = [*map(t.value_of, inputs)]
    with contextlib.ExitStack() as undo, tracer.suspended(), np.errstate(all="ignore"):
        for each in node.arg_vars:
            if isinstance(each, chainer.Variable) and tracer.is_placeholder(each.array):
                undo.callback(each._data.__setitem__, 0, each.array)
                each._data[0] = t.device.xp.zeros(each.shape, each.dtype)
        found = node.forward([each.array for each in node.arg_vars])
    results = tuple([Spec(each.shape, each.dtype) for each in found])
    return t.add_all(foreign.Foreign(type(node), (), None, results=results), *values)


def _other_shapes(shapes: Sequence[Shape], declared: Sequence[Any]) -> Iterator[list[Shape]]:
    """Each free size changes by itself, and then all do at once."""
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
        n, is_batch = shapes[places[0][0]][places[0][1]], not any(axis for _, axis in places)
        every = EVERY_BATCH if is_batch and len(shapes[places[0][0]]) > 1 else EVERY_SIZE
        sizes = {
            *range(1, every + 1),
            *range(max(n - every // 2, 1), n + every // 2),
            2 * n,
            *LARGE,
        }
        yield from (changed(dict.fromkeys(places, size)) for size in sorted(sizes - {n}))
    everywhere = {(n, axis): shapes[n][axis] for places in free.values() for n, axis in places}
    for factor, more in [(2, 0), (3, 0), (4, 0), *[(1, each) for each in range(1, 65)]] * (
        len(free) > 1
    ):
        yield changed({place: factor * size + more for place, size in everywhere.items()})
        yield changed(
            {
                place: size if not place[1] else factor * size + more
                for place, size in everywhere.items()
            }
        )
