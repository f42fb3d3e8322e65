"""Run a trained model from its trace, with the whole model in view."""

import enum
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv import tracing
from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import Device, device_of
from chainer_deconv.freezing import explaining, passes
from chainer_deconv.freezing.program import Memo, Program, Recent
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.tracing import tracer
from chainer_deconv.tracing.trace import Origin, Trace, Untraceable

MOST_PROGRAMS = 256  # each for one set of shapes. They share their weights.

_ALL: "weakref.WeakSet[Frozen]" = weakref.WeakSet()


def frozen(model: Callable[..., Any]) -> "Frozen":
    """A trained model as a function of arrays, which runs it in test mode at any size.

    It keeps the weights of its first call, folds and fuses what it can, and runs the rest as one
    list of kernels. :doc:`serving` tells more. The model needs no patch, and is left as it is.

    Args:
        model: A link or a function. It gives variables, or tuples, lists and dicts of them.

    Returns:
        A function with the model's arguments, which gives new arrays in the model's structure.
        Its method ``explain`` takes the same arguments, and lists the steps.

    >>> model = L.Deconvolution2D(8, 3, ksize=4, stride=2, pad=1)
    >>> net, x = chainer_deconv.frozen(model), np.ones((1, 8, 5, 5), "f")
    >>> np.allclose(net(x), model(x).array, atol=1e-5)
    True
    """
    return model if isinstance(model, Frozen) else Frozen(model)


class Frozen:
    def __init__(self, model: Callable[..., Any]) -> None:
        self._model = tracing.Model(model, copies_arrays=True)
        self._memo, self._programs, self._lock = Memo(), Recent(MOST_PROGRAMS), threading.RLock()
        self.streams = Recent(MOST_PROGRAMS)  # what its streams share
        _ALL.add(self)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if outer := tracer.active():
            structure, leaves, arrays = taken_apart(arguments, named)
            if any(map(tracer.is_placeholder, arrays)):
                return self._within(outer, structure, leaves, arrays)
        program, arrays = self._program(arguments, named)
        results, structure = program(*arrays), program.trace.structure
        return results[0] if structure is None else structures.rebuilt(structure, results)

    def explain(self, *arguments: Any, **named: Any) -> str:
        """The steps for these arguments: what was fused, and what runs each."""
        return explaining.table(self._program(arguments, named)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """With the weights that it has kept, if it has been called."""
        with self._lock:
            return Frozen, (self._model.twins.kept(self._model.model),)

    def _within(
        self, outer: tracer.Tracer, structure: Any, leaves: Sequence[Any], arrays: Sequence[Array]
    ) -> Any:
        """As a part of a model that is being frozen, tiled or streamed."""
        if outer.observer:
            origin = Origin("a frozen model", calling_line())
            raise Untraceable("it makes no graph", origin, "Use the model that it was made from")
        with self._lock:
            self._model.runs_foreign = outer.runs_foreign
            try:
                trace = self.trace(outer.device, structure, _as_inputs(leaves))
            finally:
                self._model.runs_foreign = True
        return structures.rebuilt(trace.structure, outer.inlined(trace, arrays))

    def _program(
        self, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Program, list[Array]]:
        structure: Any
        if len(arguments) == 1 and not named and type(x := arguments[0]) is np.ndarray:
            structure, leaves, arrays, key = ((None,), {}), [x], [x], (x.shape, x.dtype)
        else:
            structure, leaves, arrays = taken_apart(arguments, named)
            key = repr(structure), *map(key_of, leaves)  # type: ignore[assignment]

        def make() -> Program:
            device, given = one_device(arrays), _as_inputs(leaves)
            try:
                return Program(self.optimized(self.trace(device, structure, given)), device)
            except Untraceable as error:
                raise error.told("frozen", error.cure) from None

        return self._programs.get(key, make), arrays

    def trace(self, device: Device, structure: Any, leaves: Sequence[Any]) -> Trace:
        arguments, named = structures.rebuilt(structure, leaves)
        with self._lock:
            return self._model.trace(device, *arguments, **named)

    def optimized(self, trace: Trace) -> Trace:
        with self._lock:
            return passes.optimized(trace, self._memo)


def taken_apart(arguments: Any, named: Any) -> tuple[Any, list[Any], list[Array]]:
    """The structure, the leaves with arrays for variables, and those arrays."""
    structure, leaves = structures.flattened((arguments, named))
    leaves = [each.array if isinstance(each, chainer.Variable) else each for each in leaves]
    # A placeholder passes for an instance, but its type is no subclass.
    leaves = [np.asarray(each) if issubclass(type(each), np.ndarray) else each for each in leaves]
    return structure, leaves, [each for each in leaves if isinstance(each, ARRAYS)]


def _as_inputs(leaves: Sequence[Any]) -> list[Any]:
    return [tracing.Input(x.shape, x.dtype) if isinstance(x, ARRAYS) else x for x in leaves]


def one_device(arrays: Sequence[Array]) -> Device:
    if len(devices := {*map(device_of, arrays)}) != 1:
        found = " and ".join(sorted(each.name for each in devices)) or "no device"
        raise ArgumentError(
            f"the arguments have arrays on {found}: must have some, all on one device"
        )
    return devices.pop()


def key_of(leaf: Any) -> object:
    if isinstance(leaf, ARRAYS):
        return leaf.shape, leaf.dtype, device_of(leaf)
    if isinstance(
        leaf, int | float | complex | str | bytes | np.generic | np.dtype | slice | range | None
    ):
        return type(leaf), repr(leaf)
    if callable(leaf) or isinstance(leaf, enum.Enum):
        return leaf
    raise ArgumentError(
        f"an argument is a {type(leaf).__name__}: must be an array, a variable, a number, a "
        "string, a function or None, or a tuple, list or dict of them, since a change in it would "
        "go unseen"
    )


def _renew_locks() -> None:
    for each in _ALL:
        each._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
