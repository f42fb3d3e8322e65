"""Decode a graph node, and plan or run one of its passes.

A *rule* is a function of a node and arrays, and the names of the attributes that it may read. Those
are the node's *operation*. It sees no others, so a plan serves every node that agrees in them.

A backward pass takes the retained inputs, the retained outputs and the gradient. It gives an array
for each input that is `wanted`, and None for the others.
"""

import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import DECLINES, Declined
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of, drafts
from chainer_deconv.devices.slots import Slot
from chainer_deconv.engine import plans
from chainer_deconv.graph.guards import Guard

Arrays = Sequence[Array]
Wanted = tuple[int, ...] | None  # the inputs that need a gradient; None in a forward pass


@dataclasses.dataclass(eq=False)
class Rule:
    compute: Callable[..., Arrays]
    guard: Guard
    options: tuple[str, ...] = ()  # A plan holds for their values.
    numbers: tuple[str, ...] = ()  # These may change in each call.
    held: tuple[str, ...] = ()  # arrays, or None
    source: str | None = None  # the attribute whose attributes all these are
    declines: tuple[type[Exception], ...] = DECLINES  # The program sees any other error.


class Rules(NamedTuple):
    forward: Rule | None
    backward: Rule | None


TABLE: dict[type, Rules] = {}  # by class of node: our own, and those of Chainer's that are patched


class Input(NamedTuple):
    shape: Shape
    dtype: Dtype
    is_wanted: bool


class Node(types.SimpleNamespace):
    """What a rule gets in place of the node. What it sets here, the node gets in the end."""

    kind: Any
    inputs: list[Input]  # in a backward pass

    def retain(self, inputs: Shape | None = None, outputs: Shape | None = None) -> None:
        self._input_indexes_to_retain, self._output_indexes_to_retain = inputs, outputs


def decoded(rule: Rule, node: Any, wanted: Wanted = None) -> Node:
    owner = getattr(node, rule.source) if rule.source else node
    names = *rule.options, *rule.numbers, *rule.held
    (found := Node()).kind = type(owner)
    vars(found).update([(name, getattr(owner, name, None)) for name in names])
    if wanted is not None:
        found.inputs = [Input(x.shape, x.dtype, i in wanted) for i, x in enumerate(node.inputs)]
    return found


def plan(rule: Rule, node: Any, arrays: Arrays, wanted: Wanted) -> Any:
    """A plan, the node's new arrays by name, and its other new attributes. Or else the reason why
    the rule declines, or None if only the arrays themselves can tell."""
    operation = decoded(rule, node, wanted)
    given = vars(operation)
    held = [name for name in rule.held if given[name] is not None]
    if not (draft := plans.draft_for([*arrays, *map(given.get, held)])):
        return None
    slots = [*map(draft.input, arrays)]
    given.update({name: draft.input(given[name]) for name in held})
    given.update({name: draft.number(given[name]) for name in rule.numbers})
    try:
        results, notes = drafts.within(draft, _compute, rule, operation, slots)
    except rule.declines as reason:
        return str(reason)
    except (MemoryError, *DECLINES):
        return None
    names = tuple([name for name, value in notes.items() if type(value) is Slot])
    finished = plans.finished(draft, (*results, *map(notes.pop, names)))
    return finished and (finished, names, notes)


def run(rule: Rule, node: Any, arrays: Arrays, wanted: Wanted) -> Any:
    """Without a plan. It gives the results, or the reason why the rule declines."""
    operation = decoded(rule, node, wanted)
    try:
        for name in rule.numbers:
            setattr(operation, name, *numbers(getattr(operation, name)))
        with device_of(arrays[0]).current():
            results, notes = drafts.at_once(_compute, rule, operation, arrays)
    except rule.declines as reason:
        return str(reason)
    vars(node).update(notes)
    return tuple(results)


def numbers(*values: Any) -> tuple[float, ...]:
    """Chainer would also take an array for a hyperparameter."""
    for value in values:
        if not isinstance(value, float | int | np.floating | np.integer):
            raise Declined("a hyperparameter is not a number")
    return tuple(map(float, values))


def _compute(rule: Rule, operation: Node, arrays: Arrays) -> tuple[Arrays, dict[str, Any]]:
    before = dict(own := vars(operation))
    results = rule.compute(operation, *arrays)
    if "inputs" in own:
        pairs = [*zip(operation.inputs, results, strict=False)]
        if any(
            (gx.shape, gx.dtype) != x[:2] if hasattr(gx, "shape") else x.is_wanted
            for x, gx in pairs
        ):
            raise Declined("a gradient does not fit its input")
        results = [gx if x.is_wanted else None for x, gx in pairs]
    return results, {name: each for name, each in own.items() if before.get(name, own) is not each}
