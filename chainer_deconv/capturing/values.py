"""The arguments and results of a step: arrays and variables, in tuples, lists and dicts."""

import inspect
import numbers
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.structures import mapped
from chainer_deconv.graph.quick import ARRAYS

CONSTANTS = numbers.Number, str, bytes, np.generic, type(None)


def array_in(leaf: Any) -> Array:
    """The array that a replay copies in, or None. A parameter is a part of the model instead."""
    if isinstance(leaf, chainer.Variable) and not isinstance(leaf, chainer.Parameter):
        leaf = leaf.raw_array
    return leaf if isinstance(leaf, ARRAYS) else None


def key_of(leaf: Any) -> object:
    if (array := array_in(leaf)) is None:
        if isinstance(leaf, CONSTANTS):
            return type(leaf), repr(leaf)
        return leaf if inspect.ismethod(leaf) else id(leaf)  # Each look-up makes a new method.
    if array is leaf:
        return array.shape, array.dtype, array.data.device_id
    if leaf.requires_grad and leaf.creator_node:
        raise ArgumentError(
            f"an argument of a captured function comes from {leaf.creator_node.label}, which no "
            "gradient could reach: pass its .array, or compute it within the function"
        )
    return key_of(array), leaf.requires_grad, leaf.layout, leaf.grad is None


def stand_in(leaf: Any) -> Any:
    """What a captured step gets in place of an argument."""
    if (array := array_in(leaf)) is None:
        return leaf
    if array is leaf:
        return array.copy()
    own = chainer.Variable(array.copy(), requires_grad=leaf.requires_grad, layout=leaf.layout)
    own.grad = detached(leaf.grad, copy=True)
    return own


def gradient_in(leaf: Any) -> Array:
    """An argument's old gradient, which a replay copies in too."""
    return leaf.grad if isinstance(leaf, chainer.Variable) and array_in(leaf) is not None else None


class _End(chainer.FunctionNode):
    def forward(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def backward(self, *_: Any) -> None:
        raise RuntimeError(
            "no gradient passes back through the result of a captured function: call backward() "
            "or the optimizer within the function"
        )


def detached(value: Any, copy: bool = False) -> Any:
    """Without the graph, which a replay does not have."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, chainer.Variable):
            variable = chainer.Variable(own(leaf.array), requires_grad=leaf.requires_grad)
            return _End().apply((variable,))[0] if leaf.requires_grad else variable
        if isinstance(leaf, ARRAYS):
            return leaf.copy() if copy else leaf
        if not isinstance(leaf, CONSTANTS):
            raise ArgumentError(
                f"a captured function gave a {type(leaf).__name__}: it must return and report "
                "arrays, variables and numbers, or tuples, lists and dicts of them"
            )
        return leaf

    return mapped(own, value)
