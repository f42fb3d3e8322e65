"""A graph node that costs little. Applying one of Chainer's takes longer than many layers do."""

import weakref
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

_ARRAYS = np.ndarray, chainer.backends.cuda.ndarray


class QuickNode(chainer.FunctionNode):
    """For one output, and a ``forward`` that checks its inputs and picks its device itself."""

    def is_ordinary(self) -> bool:
        """Whether nothing needs the steps that the quick way leaves out."""
        config = chainer.config
        watched = self._local_function_hooks or chainer.get_function_hooks()
        return not (watched or config.debug or config.schedule_func)

    def apply(self, inputs: Sequence[Any]) -> tuple[chainer.Variable]:
        arrays = [_plain_array(each) for each in inputs]
        if any(array is None for array in arrays) or not self.is_ordinary():
            return super().apply(inputs)  # type: ignore[no-any-return]
        (array,) = self.forward(tuple(arrays))
        needs_gradient = any(getattr(each, "_requires_grad", False) for each in inputs)
        output = chainer.Variable._init_unchecked(array, requires_grad=needs_gradient)
        self._input_layouts, self._output_layouts = (None,) * len(inputs), (None,)
        self._output_count = 1
        if chainer.config.enable_backprop:
            self._join_graph([chainer.as_variable(each) for each in inputs], output)
        return (output,)

    def _join_graph(self, inputs: Sequence[chainer.Variable], output: chainer.Variable) -> None:
        self.inputs = tuple([variable.node for variable in inputs])
        self.outputs = (weakref.ref(output.node),)
        self.rank = max([node.rank for node in self.inputs])
        self.lazy_grad_sum = chainer.config.lazy_grad_sum
        output.node.creator_node = self
        for index in self._input_indexes_to_retain or ():
            inputs[index].retain_data()


def _plain_array(value: Any) -> Any:
    """None for ChainerX, iDeep, other layouts and anything else that Chainer should handle."""
    if isinstance(value, chainer.Variable):
        value = value._data[0] if value._layout is None else None
    return value if isinstance(value, _ARRAYS) else None
