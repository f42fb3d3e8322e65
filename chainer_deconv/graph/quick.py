"""A graph node that costs little. Applying one of Chainer's takes longer than many layers do."""

import weakref
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.core.settings import of_chainer
from chainer_deconv.graph import calls

ARRAYS = np.ndarray, chainer.backends.cuda.ndarray

_Variable, _Node = chainer.Variable, chainer.variable.VariableNode


class QuickNode(chainer.FunctionNode):
    """For one output, and a ``forward`` that checks its inputs and picks its device itself."""

    def is_ordinary(self) -> bool:
        """Whether this node needs none of the steps that the quick way leaves out."""
        return not self._local_function_hooks

    def apply(self, inputs: Sequence[Any]) -> tuple[chainer.Variable]:
        settings, arrays = of_chainer(), plain_arrays(inputs)
        if arrays is None or is_watched(settings) or not self.is_ordinary():
            return super().apply(inputs)  # type: ignore[no-any-return]
        self._input_layouts = (None,) * len(inputs)
        return _join_graph(self, inputs, self.forward(arrays), settings)  # type: ignore[no-any-return]


def apply(node: chainer.FunctionNode, inputs: Sequence[Any]) -> Any:
    """``FunctionNode.apply`` for Chainer's own nodes, or else NotImplemented."""
    settings = of_chainer()
    if (
        node._local_function_hooks
        or is_watched(settings)
        or not isinstance(inputs, (tuple, list))
        or not (arrays := plain_arrays(inputs))
        or not (call := calls.find(node, arrays, settings))
    ):
        return NotImplemented
    node._input_layouts, node._call = (None,) * len(arrays), call
    node._input_indexes_to_retain = node._output_indexes_to_retain = None
    with call.device.current():
        try:
            outputs = call.forward and call.forward(node, arrays)
        except DECLINES:
            outputs = None
        outputs = outputs or node.forward(arrays)
    for output in outputs:  # Arithmetic on arrays without axes can give NumPy's scalars.
        if not isinstance(output, ARRAYS) and output is not None:
            raise TypeError(f"forward output must be a tuple of ndarrays.\nFunction: {node.label}")
    return _join_graph(node, inputs, outputs, settings)


def _join_graph(
    node: chainer.FunctionNode,
    inputs: Sequence[Any],
    arrays: Sequence[Array],
    settings: dict[str, Any],
) -> Any:
    """Wrap a node's results, and record it if a graph is being built."""
    needs_gradient = _needs_gradient(inputs)
    outputs = tuple([new_variable(array, needs_gradient) for array in arrays])
    node._output_layouts, node._output_count = (None,) * len(outputs), len(outputs)
    if settings["enable_backprop"]:
        given = [
            each if isinstance(each, _Variable) else new_variable(each, False) for each in inputs
        ]
        node.inputs = sources = tuple([variable._node for variable in given])
        node.outputs = tuple([weakref.ref(output._node) for output in outputs])
        node.rank = rank = max([each._rank for each in sources])
        node.lazy_grad_sum = settings["lazy_grad_sum"]
        for output in outputs:
            output._node._creator_node, output._node._rank = node, rank + 1
        for index in node._input_indexes_to_retain or ():
            sources[index].data = given[index]._data[0]
        if (retained := node._output_indexes_to_retain) is not None:
            node._retained_output_data = tuple([arrays[index] for index in retained])
            for index in retained:
                outputs[index]._node._data = arrays[index]
    return outputs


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
    return new_variable(array, _needs_gradient(inputs))


def _needs_gradient(inputs: Sequence[Any]) -> bool:
    for each in inputs:  # noqa: SIM110 - A generator takes twice as long.
        if isinstance(each, _Variable) and each._requires_grad:
            return True
    return False


def new_variable(array: Array, requires_grad: bool) -> chainer.Variable:
    """``Variable(array)``, sooner. What is not set here has a default in the class."""
    variable, node = object.__new__(_Variable), object.__new__(_Node)
    variable._data, variable._node, variable._grad_valid = [array], node, True
    variable._loss_scale = variable._grad_var = variable._device = node.name = None
    variable._requires_grad = node._requires_grad = requires_grad
    node._variable = weakref.ref(variable)
    if array is not None:
        node.dtype, node.shape = array.dtype, array.shape
    return variable


def is_watched(settings: dict[str, Any]) -> bool:
    # onnx_chainer watches by replacing the method.
    is_wrapped = chainer.FunctionNode.apply.__module__ != "chainer.function_node"
    return bool(
        is_wrapped or settings["debug"] or settings["schedule_func"] or chainer.get_function_hooks()
    )
