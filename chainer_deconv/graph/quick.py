"""A graph node that costs little. Applying one of Chainer's takes longer than many layers do."""

from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import of_chainer
from chainer_deconv.graph.calls import is_watched
from chainer_deconv.graph.compiled import steps

ARRAYS = np.ndarray, chainer.backends.cuda.ndarray

_Variable = chainer.Variable


class QuickNode(chainer.FunctionNode):
    """For one output, and a ``forward`` that checks its inputs and picks its device itself."""

    def is_ordinary(self) -> bool:
        """Whether this node needs none of the steps that the quick way leaves out."""
        return not self._local_function_hooks

    def apply(self, inputs: Sequence[Any]) -> tuple[chainer.Variable]:
        arrays = steps and plain_arrays(inputs)
        if arrays is None or is_watched(of_chainer()) or not self.is_ordinary():
            return super().apply(inputs)  # type: ignore[no-any-return]
        self._input_layouts = (None,) * len(inputs)
        return steps.join(self, inputs, self.forward(arrays))  # type: ignore[no-any-return]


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


def result_of(array: Array, inputs: Sequence[Any]) -> chainer.Variable:
    requires_grad = True in [isinstance(each, _Variable) and each._requires_grad for each in inputs]
    return (
        steps.variable(array, requires_grad)
        if steps
        else _Variable(array, requires_grad=requires_grad)
    )
