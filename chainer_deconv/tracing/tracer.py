"""Run a model's Python on placeholders, and list the operations that it applies."""

import contextlib
import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import chainer
import numpy as np
from chainer.functions.util.forget import Forget

from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.replacing import replace
from chainer_deconv.devices import Device, drafts, find_device
from chainer_deconv.functions import pooling
from chainer_deconv.graph.checks import array_of
from chainer_deconv.graph.compiled import steps
from chainer_deconv.graph.guards import guard_of, own_fault
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.graph.recognition import function_of
from chainer_deconv.operations.base import Operation, Shaped, Spec
from chainer_deconv.tracing import decoding, foreign, placeholders
from chainer_deconv.tracing.placeholders import Placeholder
from chainer_deconv.tracing.trace import Origin, Trace, Untraceable, Value
from chainer_deconv.tracing.twins import Twins

_ACTIVE: contextvars.ContextVar["Tracer | None"] = contextvars.ContextVar("tracer", default=None)
_HOMES = "chainer.functions.", "chainer_deconv."
_RANDOM = {"Dropout", "Gaussian", "RReLU", "SimplifiedDropconnect", "Zoneout"}
_ALWAYS_TRACED = {*_RANDOM, "BroadcastTo", "Forget"}  # even on constants
_ROUNDINGS = "ceil", "fix", "floor", "sign"  # Chainer makes no node for these.
_RANK = 3  # Nothing else of ours may see a placeholder.


class Tracer:
    """For one run. A function that is applied to constants alone simply runs."""

    def __init__(self, device: Device, twins: Twins, runs_foreign: bool) -> None:
        self.device, self.twins, self.runs_foreign = device, twins, runs_foreign
        self.trace, self.origin, self.links = Trace(), Origin(), list[str]()
        self.fault: Untraceable | None = None
        self.taps: dict[Value, Any] = {}  # by switches: their taps, slides and size
        self.observer: Any = None  # It gets each node, and may decode it in our place.
        self._kind = placeholders.kind_for(device)

    def placeholder(self, value: Value) -> Array:
        return self._kind(value, self)

    def variable(self, value: Value) -> chainer.Variable:
        found = steps.variable(array := self.placeholder(value), False)
        array.variable = weakref.ref(found)
        return found

    def value_of(self, given: Any) -> Value:
        array = array_of(given)
        if not is_placeholder(array):
            # Zero strides would take memory in a copy, and in a comparison.
            index = *[slice(None if step else 1) for step in array.strides], ...
            small = array[index] if 0 in array.strides and array.size > 1 else array
            value = Value.of(
                self._sent(self.twins.content(given if small is array else small, self.origin.line))
            )
            return decoding.broadcast(self, value, array.shape)
        if array.tracer is not self:
            raise Untraceable(
                "it keeps an array from one call to the next",
                self.origin,
                "Pass that state in, and return the new one",
            )
        return array.value  # type: ignore[no-any-return]

    def add(self, operation: Operation, *inputs: Value) -> Value:
        return self.add_all(operation, *inputs)[0]

    def add_all(self, operation: Operation, *inputs: Value) -> Sequence[Value]:
        return self.trace.add(operation, inputs, self.origin)

    def inlined(self, trace: Trace, arrays: Sequence[Array]) -> list[Array]:
        """The results of another trace, whose steps join this one."""
        self.origin = Origin("a frozen model", calling_line(), "".join(self.links))
        trace = trace.with_steps(
            trace.steps, dict(zip(trace.inputs, map(self.value_of, arrays), strict=True))
        )
        self.trace.steps += trace.steps
        return [*map(self.placeholder, trace.outputs)]

    def indexed(self, array: Placeholder, index: Any) -> Array:
        self.origin = Origin("GetItem", calling_line(), "".join(self.links))
        found = decoding.indexed(self, array.value, index if isinstance(index, tuple) else (index,))
        return array.refuse("reads") if found is None else self.placeholder(found)

    def elementwise(self, node: Any, inputs: Sequence[Value]) -> Sequence[Value]:
        operation, inputs = self._foreign(foreign.Elementwise, node, inputs, every_array=True)
        (spec,) = self._try(operation, [Spec((1,) * len(x.shape), x.dtype) for x in inputs])
        return self.add_all(dataclasses.replace(operation, dtype=spec.dtype), *inputs)

    def along(self, node: Any, x: Value, axes: Shape) -> Sequence[Value]:
        operation, _ = self._foreign(foreign.AlongAxes, node, [x])
        thin = Spec(tuple([n if axis in axes else 1 for axis, n in enumerate(x.shape)]), x.dtype)
        return self.add_all(
            dataclasses.replace(operation, axes=axes, results=self._try(operation, [thin])), x
        )

    def foreign(
        self, node: Any, inputs: Sequence[Value], like: Shaped | None = None, reason: str = ""
    ) -> Sequence[Value]:
        """Unless its result is `like` something, only a real run gives its shapes."""
        operation, inputs = self._foreign(foreign.Foreign, node, inputs)
        if like is None and not self.runs_foreign:
            raise Unknown(reason or "there is no rule for it", self.origin)
        results = (Spec(like.shape, like.dtype),) if like else self._try(operation, inputs)
        changes = {
            "results": results,
            "is_random": self.origin.label in _RANDOM,
            "reason": reason or operation.reason,
        }
        return self.add_all(dataclasses.replace(operation, **changes), *inputs)

    def apply(self, node: Any, inputs: Sequence[Any], arrays: Sequence[Array]) -> tuple[Any, ...]:
        function = function_of(node)
        kind, line = type(function), calling_line()
        if kind is Forget:
            found = node.func(*map(chainer.as_variable, inputs))
            return found if isinstance(found, tuple) else (found,)
        self.origin = Origin(kind.__name__, line, "".join(self.links))
        node._input_layouts = (None,) * len(arrays)
        node._check_data_type_forward(tuple(arrays))
        values = [*map(self.value_of, inputs)]
        decode = functools.partial(self._decode, node, values)
        found = self.observer(self, node, inputs, decode) if self.observer else decode()
        return tuple(map(self.variable, found))

    def _decode(self, node: Any, values: Sequence[Value]) -> Sequence[Value]:
        kind = type(function := function_of(node))
        fault = (
            guard_of(kind)() if kind.__module__.startswith(_HOMES) else "it is the program's own"
        )
        fault = own_fault(function) or fault
        decoder = None if fault else decoding.DECODERS.get(kind.__name__)
        found = decoder and decoder(self, function, *values)
        found = self.foreign(node, values, reason=fault or "") if found is None else found
        return [found] if isinstance(found, Value) else found

    def _foreign(
        self, kind: Any, node: Any, inputs: Sequence[Value], every_array: bool = False
    ) -> tuple[Any, list[Value]]:
        """The arrays that a node holds become inputs, if they depend on the model's."""
        own, places, held = foreign.fresh(node), [], []
        for name, value in [*vars(own).items()]:
            for place, each in enumerate(value) if type(value) is tuple else [(None, value)]:
                if is_placeholder(each) or (
                    isinstance(each, ARRAYS) and (every_array or place is None)
                ):
                    places.append((name, place))
                    held.append(self.value_of(each))
                    old = getattr(own, name)
                    setattr(
                        own,
                        name,
                        None if place is None else (*old[:place], None, *old[place + 1 :]),
                    )
        return kind(type(own), foreign.options_of(own), own, tuple(places)), [*inputs, *held]

    def _try(self, operation: Any, inputs: Sequence[Shaped]) -> tuple[Spec, ...]:
        arrays = [getattr(x, "array", None) for x in inputs]
        arrays = [
            self.device.xp.zeros(x.shape, x.dtype) if a is None else a
            for a, x in zip(arrays, inputs, strict=True)
        ]
        with np.errstate(all="ignore"), suspended():
            return tuple([Spec(each.shape, each.dtype) for each in operation.forward(arrays)])

    def _sent(self, array: Array) -> Array:
        if find_device(array) is not self.device:
            raise Untraceable(
                f"it takes an array that is not on {self.device.name}, as the input is",
                self.origin,
                "Move the model or the input",
            )
        return array


class Unknown(Untraceable):
    """Only a real run of the whole input would give a function's shapes."""


def active() -> Tracer | None:
    return _ACTIVE.get()


def is_placeholder(array: Any) -> bool:
    return issubclass(type(array), Placeholder)


@contextlib.contextmanager
def suspended(tracer: Tracer | None = None) -> Any:
    token = _ACTIVE.set(tracer)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def run(tracer: Tracer, function: Callable[[], Any]) -> Any:
    try:
        with suspended(tracer):
            found = drafts.at_once(function)
    except Exception:
        if not tracer.fault:
            raise
    if tracer.fault:
        raise tracer.fault from None
    return found


class Interception:
    """While one lives, tracers see the functions and links that their threads call."""

    def __init__(self) -> None:
        undo = contextlib.ExitStack()
        undo.callback(replace(chainer.FunctionNode, "apply", _apply, _RANK))
        undo.callback(replace(chainer.Link, "__call__", _call_link, _RANK))
        undo.callback(replace(pooling, "find_switches", _find_switches))
        undo.callback(replace(pooling, "_check_range", _check_range))
        for name in _ROUNDINGS:
            for owner in chainer.functions, getattr(chainer.functions.math, name):
                undo.callback(replace(owner, name, functools.partial(_round, name)))
        undo.callback(replace(chainer, "grad", _differentiate, _RANK))
        undo.callback(replace(chainer, "backward", _differentiate, _RANK))
        undo.callback(replace(chainer.Variable, "backward", _differentiate, _RANK))
        self.close = weakref.finalize(self, undo.close)


_shared: Callable[[], Interception | None] = lambda: None  # noqa: E731


def interception() -> Interception:
    """Hold it for as long as there is tracing to do. Each change of a class slows Python down."""
    global _shared
    if (found := _shared()) is None:
        _shared = weakref.ref(found := Interception())
    return found


def _apply(stock: Any, self: Any, inputs: Any) -> Any:
    if tracer := _ACTIVE.get():
        arrays, function = [array_of(each) for each in inputs], function_of(self)
        is_live = any(
            map(
                is_placeholder,
                [*arrays, *vars(function).values(), *getattr(function, "slices", ())],
            )
        )
        if is_live or type(function).__name__ in _ALWAYS_TRACED:
            return tracer.apply(self, inputs, arrays)
        if tracer.twins.copies_arrays:
            inputs = [tracer.twins.content(x, "") if tracer.twins.knows(x) else x for x in inputs]
    return stock(self, inputs)


def _call_link(stock: Any, link: Any, /, *arguments: Any, **named: Any) -> Any:
    if not (tracer := _ACTIVE.get()):
        return stock(link, *arguments, **named)
    tracer.links.append(f"/{link.name}" if link.name else "")
    try:
        return stock(tracer.twins.of(link), *arguments, **named)
    finally:
        tracer.links.pop()


def _differentiate(stock: Any, *arguments: Any, **named: Any) -> Any:
    if _ACTIVE.get():
        for each in map(array_of, structures.flattened((arguments, named))[1]):
            if is_placeholder(each):
                each.refuse("differentiates")
    return stock(*arguments, **named)


class Rounding(chainer.FunctionNode):
    def __init__(self, name: str) -> None:
        self.name = name

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (getattr(chainer.functions, self.name)(inputs[0]).array,)


def _round(name: str, stock: Any, x: Any) -> Any:
    return Rounding(name).apply((x,))[0] if is_placeholder(array_of(x)) else stock(x)


class _Search(chainer.FunctionNode):
    def __init__(self, axes: Any) -> None:
        self.axes = tuple(axes)

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (pooling.find_switches(inputs[0], self.axes),)  # type: ignore[attr-defined]


def _find_switches(stock: Any, scores: Array, axes: Any) -> Array:
    """No node searches for them, so the tracer would not see it."""
    if not is_placeholder(scores):
        return stock(scores, axes)
    tracer, shape = scores.tracer, (*scores.shape[:2], *[axis.coarse for axis in axes])
    tracer.origin = Origin("max_pooling_with_switches_nd", calling_line(), "".join(tracer.links))
    reason = "its switches count the pixels of the whole input"
    return tracer.placeholder(
        *tracer.foreign(_Search(axes), [scores.value], Spec(shape, np.dtype("i8")), reason)
    )


def _check_range(stock: Any, switches: Array, *others: Any) -> None:
    if not is_placeholder(switches):
        stock(switches, *others)
