"""A graph node that costs little. Applying one of Chainer's takes longer than many layers do."""

import weakref
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import of_chainer

_ARRAYS = np.ndarray, chainer.backends.cuda.ndarray


class QuickNode(chainer.FunctionNode):
    """For one output, and a ``forward`` that checks its inputs and picks its device itself."""

    def is_ordinary(self) -> bool:
        """Whether this node needs none of the steps that the quick way leaves out."""
        return not self._local_function_hooks

    def apply(self, inputs: Sequence[Any]) -> tuple[chainer.Variable]:
        settings, arrays = of_chainer(), plain_arrays(inputs)
        if arrays is None or _is_watched(settings) or not self.is_ordinary():
            return super().apply(inputs)  # type: ignore[no-any-return]
        self._input_layouts = (None,) * len(inputs)
        return _join_graph(self, inputs, self.forward(arrays), settings)  # type: ignore[no-any-return]


def apply_on_host(node: chainer.FunctionNode, inputs: Sequence[Any]) -> Any:
    """``FunctionNode.apply`` for Chainer's own nodes on NumPy arrays, or else NotImplemented."""
    settings = of_chainer()
    if (
        not type(node).__module__.startswith("chainer.functions.")
        or node._local_function_hooks
        or _is_watched(settings)
        or not isinstance(inputs, tuple | list)
        or not (arrays := plain_arrays(inputs, np.ndarray))
    ):
        return NotImplemented
    node._input_layouts = (None,) * len(arrays)
    if settings["type_check"]:
        node._check_data_type_forward(arrays)
    node._input_indexes_to_retain = node._output_indexes_to_retain = None
    outputs = node.forward(arrays)
    for output in outputs:  # Arithmetic on arrays without axes can give NumPy's scalars.
        if not isinstance(output, np.ndarray) and output is not None:
            raise TypeError(f"forward output must be a tuple of ndarrays.\nFunction: {node.label}")
    return _join_graph(node, inputs, outputs, settings)


def _join_graph(
    node: chainer.FunctionNode,
    inputs: Sequence[Any],
    arrays: Sequence[Array],
    settings: dict[str, Any],
) -> Any:
    """Wrap a node's results, and record it if a graph is being built."""
    outputs = tuple([result_of(array, inputs) for array in arrays])
    node._output_layouts, node._output_count = (None,) * len(outputs), len(outputs)
    if settings["enable_backprop"]:
        variables = [chainer.as_variable(each) for each in inputs]
        node.inputs = tuple([variable._node for variable in variables])
        node.outputs = tuple([weakref.ref(output._node) for output in outputs])
        node.rank = max([each._rank for each in node.inputs])
        node.lazy_grad_sum = settings["lazy_grad_sum"]
        for output in outputs:
            output._node.creator_node = node
        for index in node._input_indexes_to_retain or ():
            variables[index].retain_data()
        if (retained := node._output_indexes_to_retain) is not None:
            node._retained_output_data = tuple([arrays[index] for index in retained])
            for index in retained:
                outputs[index].retain_data()
    return outputs


def arrays_if_no_graph(inputs: Sequence[Any]) -> tuple[Array, ...] | None:
    """The inputs' arrays, if nothing would ever see the node that is applied to them."""
    settings = of_chainer()
    return None if settings["enable_backprop"] or _is_watched(settings) else plain_arrays(inputs)


def plain_arrays(inputs: Sequence[Any], kinds: Any = _ARRAYS) -> tuple[Array, ...] | None:
    """None for ChainerX, iDeep, other layouts and anything else that Chainer should handle."""
    arrays = []
    for value in inputs:
        if isinstance(value, chainer.Variable):
            value = value._data[0] if value._layout is None else None
        if not isinstance(value, kinds):
            return None
        arrays.append(value)
    return tuple(arrays)


def result_of(array: Array, inputs: Sequence[Any]) -> chainer.Variable:
    needs_gradient = True in [getattr(each, "_requires_grad", False) for each in inputs]
    return chainer.Variable._init_unchecked(
        array, requires_grad=needs_gradient, is_chainerx_array=False
    )


def _is_watched(settings: dict[str, Any]) -> bool:
    # onnx_chainer watches by replacing the method.
    is_wrapped = chainer.FunctionNode.apply.__module__ != "chainer.function_node"
    return bool(
        is_wrapped or settings["debug"] or settings["schedule_func"] or chainer.get_function_hooks()
    )
