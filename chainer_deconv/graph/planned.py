"""Pass a gradient through a node by a runner of calls.py, without making variables on the way.

The runner takes the retained inputs, the retained outputs and the gradient. It gives an array for
each input that needs a gradient, and anything for the others.
"""

import functools
from collections.abc import Sequence
from typing import Any

from chainer import _backprop_utils

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.graph import calls
from chainer_deconv.graph.quick import gradient_of, new_variable


class Planned:
    """For one backward pass."""

    def __init__(self, configuration: dict[str, Any]) -> None:
        self.settings_of = functools.cache(
            lambda device: (device.settings(configuration), configuration["use_ideep"])
        )

    def step(self, node: Any, table: Any) -> list[Any] | None:
        """The inputs that got a gradient, or None if the node has no runner for this call."""
        method, own = type(node).backward, vars(node)
        if method not in calls.PLANNERS or "_call" not in own or node._local_function_hooks:
            return None
        gradients = table.grads.get(y := node.outputs[0]())
        if not gradients or y._creator_node is None or "backward" in own:
            return None
        inputs, call = node.inputs, node._call
        arrays = [inputs[i]._data for i in node._input_indexes_to_retain or ()]
        if node._output_indexes_to_retain:
            arrays.append(y._data)
        try:
            arrays.append(_backprop_utils._reduce(gradients)._data[0])
            wanted = [x._requires_grad for x in inputs]
            signatures = map(call.device.signature, arrays)
            key = method, self.settings_of(call.device), *wanted, *signatures
        except AttributeError:  # An array is missing, or of another kind.
            return None
        if key not in call.backward:
            call.backward[key] = calls.plan(node.backward, node, arrays, call.device)
        try:
            found = (runner := call.backward[key]) and _run(node, runner, arrays)
        except DECLINES:
            return None
        if not found:
            return None
        del table.grads[y], arrays, gradients
        reached = []
        for x, array in zip(inputs, found, strict=False):
            if x._requires_grad:
                _accumulate(table, x, new_variable(array, True), node.lazy_grad_sum)
                reached.append(x)
        return reached


def _run(node: Any, runner: calls.Runner, arrays: Sequence[Array]) -> Sequence[Array]:
    with node._call.device.current():
        return runner(node, arrays)


def _accumulate(table: Any, x: Any, gradient: Any, is_lazy: bool) -> None:
    if x not in table.grads and (x._creator_node is not None or _has_no_gradient(x)):
        table.grads[x] = [gradient]
        return
    (gradients := table.get_as_list(x)).append(gradient)
    if not is_lazy:
        _backprop_utils._reduce(gradients)


def _has_no_gradient(x: Any) -> bool:
    if (variable := x._variable()) is None or x._old_style_grad_generator is not None:
        return False
    return gradient_of(variable) is None
