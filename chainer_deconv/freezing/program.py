"""Run a trace: step by step the first time, and from then on as one plan."""

import collections
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import Device, device_of, drafts
from chainer_deconv.engine import plans
from chainer_deconv.freezing import memory
from chainer_deconv.freezing.passes import finished
from chainer_deconv.operations.base import copied
from chainer_deconv.operations.elements import Pointwise
from chainer_deconv.operations.moves import Assembly
from chainer_deconv.tracing.trace import Trace, Value


class Program:
    """Its results are new arrays, and its inputs stay as they are."""

    def __init__(self, trace: Trace, device: Device) -> None:
        trace = finished(trace, device)
        self.trace, self.device = trace, device
        self.plans = plans.Plans()
        self.dead, self.homes = memory.last_reads(trace), memory.homes(trace)
        self.hosts = memory.hosts(trace, self.dead, self.homes)

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        with self.device.current():
            return self.plans.call(self.compute, self.device, arrays)

    def compute(self, *arrays: Array) -> list[Array]:
        held, wholes = dict(zip(self.trace.inputs, arrays, strict=True)), dict[Value, Array]()
        own, placed = set[Value](), set[Value]()

        def home_of(value: Value, needs_packed: bool) -> Array:
            if (step := self.homes.get(value)) is None:
                return None
            assert isinstance(step.operation, Assembly)
            if (y := step.outputs[0]) not in wholes:
                outer = home_of(y, False)
                wholes[y] = self.device.empty(y.shape, y.dtype) if outer is None else outer
            part = step.operation.parts(step.inputs, wholes[y])[step.inputs.index(value)]
            if needs_packed and not part.flags.c_contiguous:
                return None
            placed.add(value)
            return part

        for step, dead in zip(self.trace.steps, self.dead, strict=True):
            operation, y, named = step.operation, step.outputs[0], dict[str, Any]()
            if isinstance(operation, Assembly):
                named["placed"] = [
                    i for i, x in enumerate(step.inputs) if x in placed and self.homes[x] is step
                ]
                named["out"] = wholes.pop(y) if y in wholes else home_of(y, False)
            elif operation.takes_out:
                home = home_of(y, not isinstance(operation, Pointwise))
                named["out"] = held[self.hosts[y]] if home is None and y in self.hosts else home
            found = operation.run(*[held.get(x, x.array) for x in step.inputs], **named)
            held.update(zip(step.outputs, found, strict=True))
            own.update(() if operation.is_view else step.outputs)
            found = named = None  # type: ignore[assignment]
            for value in dead:
                held.pop(value, None)
        results = []
        for value in self.trace.outputs:
            if (array := held.get(value, value.array)) is None:  # It is empty, so nothing makes it.
                array, own = self.device.empty(value.shape, value.dtype), own | {value}
            results.append(array if value in own else copied(array))
            own.discard(value)
        return results


class Recent:
    """What was made for the most recent keys. Threads may share it."""

    def __init__(self, most: int) -> None:
        self.most, self._made = most, collections.OrderedDict[Hashable, Any]()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if (found := self._made.pop(key, None)) is None:
            found = make()
        self._made[key] = found
        while len(self._made) > self.most:
            self._made.popitem(last=False)
        return found


class Memo:
    """What passes derive from constants. Programs for other sizes share it, while any holds it."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[Any, list[Any]]] = {}

    def __call__(self, what: Any, arrays: tuple[Array, ...], make: Callable[[], Any]) -> Any:
        key, found = (what, *map(_place, arrays)), self._found
        if key not in found:
            result = drafts.at_once(make)
            # An entry ends with any of its sources, unless it holds that one itself.
            watches = [
                weakref.ref(each, lambda _: found.pop(key, None)) for each in map(_owner, arrays)
            ]
            found[key] = result, watches
        return found[key][0]


def _place(array: Array) -> Hashable:
    """Each trace makes its own views of the weights."""
    start = device_of(array).address(array)
    return id(_owner(array)), start, array.shape, array.strides, array.dtype


def _owner(array: Array) -> Array:
    return _owner(array.base) if isinstance(array.base, type(array)) else array
