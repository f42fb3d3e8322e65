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
        output = result_of(self.forward(arrays)[0], inputs)
        self._input_layouts, self._output_layouts = (None,) * len(inputs), (None,)
        self._output_count = 1
        if settings["enable_backprop"]:
            self.lazy_grad_sum = settings["lazy_grad_sum"]
            self._join_graph([chainer.as_variable(each) for each in inputs], output)
        return (output,)

    def _join_graph(self, inputs: Sequence[chainer.Variable], output: chainer.Variable) -> None:
        self.inputs = tuple([variable._node for variable in inputs])
        self.outputs = (weakref.ref(output._node),)
        self.rank = max([node._rank for node in self.inputs])
        output._node.creator_node = self
        for index in self._input_indexes_to_retain or ():
            inputs[index].retain_data()


def arrays_if_no_graph(inputs: Sequence[Any]) -> tuple[Array, ...] | None:
    """The inputs' arrays, if nothing would ever see the node that is applied to them."""
    settings = of_chainer()
    return None if settings["enable_backprop"] or _is_watched(settings) else plain_arrays(inputs)


def plain_arrays(inputs: Sequence[Any]) -> tuple[Array, ...] | None:
    """None for ChainerX, iDeep, other layouts and anything else that Chainer should handle."""
    arrays = []
    for value in inputs:
        if isinstance(value, chainer.Variable):
            value = value._data[0] if value._layout is None else None
        if not isinstance(value, _ARRAYS):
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
