"""Turn a link or a function, and its inputs' shapes, into a flat list of operations."""

from collections.abc import Callable
from typing import Any

import chainer

from chainer_deconv.core import structures
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import Device
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.operations.base import Spec
from chainer_deconv.tracing import tracer as tracers
from chainer_deconv.tracing.trace import Origin, Trace, Untraceable, Value
from chainer_deconv.tracing.twins import Twins


class Input:
    """Among a model's arguments, it stands for an array."""

    __slots__ = ("spec",)

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.spec = Spec(tuple(map(int, shape)), dtype)


class Model:
    """One model, to be traced at any number of sizes.

    Args:
        copies_arrays: Keep the weights of the first trace.
        runs_foreign: Run an unknown function on zeros, for its shapes. Else it is refused.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        copies_arrays: bool = False,
        runs_foreign: bool = True,
        train: bool = False,
    ) -> None:
        if not callable(model):
            raise ArgumentError(f"model={model!r}: must be a link or a function")
        self.model, self.runs_foreign, self.train = model, runs_foreign, train
        self._last: Trace | None = None
        self.observer: Any = None  # as the tracer takes it
        self.twins, self._interception = Twins(copies_arrays), tracers.interception()

    def trace(self, device: Device, /, *arguments: Any, **named: Any) -> Trace:
        """Unless it is the last trace again, it runs twice, which shows what the host draws."""
        first = self._last
        second = self.trace_once(device, arguments, named, self.observer)
        if first is None or second.difference(first):
            first, second = second, self.trace_once(device, arguments, named, self.observer)
        self.twins.is_settled = True
        if first is not self._last and (origin := second.difference(first)):
            reason = "it differs from call to call, as when the host draws or counts numbers"
            raise Untraceable(
                reason,
                origin,
                "Pass them in as an array, or draw them with chainer.functions.gaussian",
            )
        self._last = second
        return second

    def trace_once(self, device: Device, arguments: Any, named: Any, observer: Any = None) -> Trace:
        tracer = tracers.Tracer(device, self.twins, self.runs_foreign)
        trace, tracer.observer = tracer.trace, observer

        def given(leaf: Any) -> Any:
            if type(leaf) is not Input:
                return leaf
            trace.inputs.append(Value(*leaf.spec))
            return tracer.variable(trace.inputs[-1])

        def call() -> Any:
            return self.twins.of(self.model)(*arguments, **named)

        arguments, named = structures.mapped(given, (arguments, named))
        with (
            chainer.using_config("train", self.train),
            chainer.using_config("use_static_graph", False),
            chainer.no_backprop_mode(),
            _Silence(),
            device.current(),
        ):
            trace.structure, results = check_results(tracers.run(tracer, call))
        tracer.origin = Origin("its results")
        trace.outputs = [*map(tracer.value_of, results)]
        return trace.pruned()


def check_results(found: Any) -> tuple[Any, list[Any]]:
    """Their structure and leaves."""
    structure, results = structures.flattened(found)
    for each in results or [found]:
        if not isinstance(each, (chainer.Variable, *ARRAYS)):
            raise ArgumentError(
                f"the model gives a {type(each).__name__}: must be a variable, or a tuple, list or "
                "dict of variables"
            )
    return structure, results


class _Silence(chainer.Reporter):
    """No placeholder may end up in a trainer's log."""

    def report(self, values: Any, observer: Any = None) -> None:
        pass
