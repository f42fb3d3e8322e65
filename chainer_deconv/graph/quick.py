"""Run a node's rule, from Python. And nodes of our own, which cost little without any patch."""

from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import Declined
from chainer_deconv.core.settings import of_chainer
from chainer_deconv.graph.compiled import is_watched, steps
from chainer_deconv.graph.guards import Guard
from chainer_deconv.graph.rules import TABLE, Rule, Rules

Variables = Sequence[chainer.Variable]

ARRAYS = np.ndarray, chainer.backends.cuda.ndarray

NEEDS_NODES = "a second derivative, a hook or another layout needs Chainer's nodes"

_Variable = chainer.Variable


class QuickNode(chainer.FunctionNode):
    """Applying one of Chainer's nodes takes longer than many layers do."""

    def apply(self, inputs: Sequence[Any]) -> Any:
        outputs = steps.apply(self, inputs)
        return super().apply(inputs) if outputs is NotImplemented else outputs


def register(kind: type, *computes: Any, also: Sequence[type] = (), **named: Any) -> None:
    """The forward and the backward rule of one of our own nodes, which has no other way to run."""
    guard = Guard(kind, *also)
    TABLE[kind] = Rules(
        *[each and Rule(each, guard, declines=(Declined,), **named) for each in computes]
    )


def backward(rule: Rule, node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
    """The gradients, without a graph. Or else the reason why they need nodes."""
    variables = (*node.get_retained_inputs(), *node.get_retained_outputs(), *grad_outputs)
    if (arrays := arrays_if_no_graph(variables)) is None:
        return NEEDS_NODES
    if type(found := steps.compute(rule, node, arrays, tuple(indexes))) is str:
        return found
    requires_grad = True in [each._requires_grad for each in variables]
    return tuple([steps.variable(found[index], requires_grad) for index in indexes])


def arrays_if_no_graph(inputs: Sequence[Any]) -> tuple[Array, ...] | None:
    """The inputs' arrays, if nothing would ever see the node that is applied to them."""
    settings = of_chainer()
    return None if settings["enable_backprop"] or is_watched(settings) else plain_arrays(inputs)


def plain_arrays(inputs: Sequence[Any]) -> tuple[Array, ...] | None:
    """None for ChainerX, iDeep, other layouts and anything else that Chainer should handle."""
    arrays = []
    for value in inputs:
        if isinstance(value, _Variable):
            value = value._data[0] if value._layout is None else None
        if not isinstance(value, ARRAYS):
            return None
        arrays.append(value)
    return tuple(arrays)


def gradient_of(variable: chainer.Variable) -> Array:
    """Its ``grad``, in any layout."""
    return variable._grad if variable._grad_var is None else variable._grad_var._data[0]
