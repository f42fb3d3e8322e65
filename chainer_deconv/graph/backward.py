"""Walk a graph backwards in Chainer's order, without the steps that plain arrays do not need."""

import heapq
from collections.abc import Sequence
from typing import Any

import chainer
from chainer import _backprop_utils

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import of_chainer
from chainer_deconv.devices import CPU, Device, find_device
from chainer_deconv.graph.compiled import is_watched, steps
from chainer_deconv.graph.gradient_table import GradientTable
from chainer_deconv.graph.quick import ARRAYS


def walk(stock: Any, starts: Sequence[Any], retain_grad: bool, loss_scale: float | None) -> Any:
    """From pairs of a variable's node and its gradient."""
    if is_watched(configuration := of_chainer()):
        return stock(starts, retain_grad, loss_scale)
    table = GradientTable()
    reached: Sequence[Any] | None = [node for node, _ in starts]
    waiting, queued, leaves = list[Any](), set[Any](), set()
    for node, gradient in starts:
        table.accumulate(node, gradient)
    node = gradient = None
    # A planned step makes no nodes, and keeps no gradient.
    may_plan = not (retain_grad or configuration["enable_backprop"])
    while True:
        for node in reached or ():
            if (function := node._creator_node) is None:
                leaves.add(node)
            elif function not in queued:
                heapq.heappush(waiting, (-function.rank, len(queued), function))
                queued.add(function)
        if not waiting:
            break
        function = heapq.heappop(waiting)[2]
        reached = steps.step_back(function, table) if may_plan else None
        if reached is None:
            reached = _step(function, table, retain_grad)
    for node in leaves:
        if (variable := node._variable()) is None:
            continue
        if node in table.arrays:
            variable._grad, variable._grad_var = table.arrays[node], None
        else:
            variable._set_grad_var_without_check(table.pop(node))
        variable._loss_scale = loss_scale
    return None


def _step(function: Any, table: Any, retain_grad: bool) -> list[Any]:
    """Pass gradients through one function, and list the inputs that got any."""
    results = [reference() for reference in function.outputs]
    table.wrap([*function.inputs, *results])
    incoming = tuple(
        [None if y is None or y._creator_node is None else table.pop(y) for y in results]
    )
    wanted = [index for index, x in enumerate(function.inputs) if x._requires_grad]
    if not wanted:
        return []
    outgoing = {x: table.get_as_list(x) for x in function.inputs if x._requires_grad}
    hooks = function._local_function_hooks or {}
    with _device(function, incoming).current():
        for hook in hooks.values():
            hook.backward_preprocess(function, *_arrays(function, incoming))
        _backprop_utils.backprop_step(function, tuple(wanted), incoming, outgoing, False)
        for hook in hooks.values():
            hook.backward_postprocess(function, *_arrays(function, incoming))
    if retain_grad:
        for y, gradient in zip(results, incoming, strict=True):
            if y is not None:
                y._set_grad_var_if_available(gradient)
    reached = []
    for x, gradients in outgoing.items():
        for gradient in gradients:
            if gradient is not None and not _surely_fits(gradient._data[0], x):
                chainer.variable._check_grad_type(function, x, True, gradient.raw_array)
        if gradients:
            reached.append(x)
    return reached


def _arrays(function: Any, incoming: Sequence[Any]) -> tuple[tuple[Array, ...], ...]:
    gradients = [None if each is None else each.raw_array for each in incoming]
    return tuple([x._data for x in function.inputs]), tuple(gradients)


def _device(function: Any, incoming: Sequence[Any]) -> Device:
    """That of the first input that was retained, or else of the first gradient."""
    for x in function.inputs:
        if x._data is not None:
            return find_device(x._data) or CPU
    for gradient in incoming:
        if gradient is not None:
            return find_device(gradient._data[0]) or CPU
    return CPU


def _surely_fits(array: Array, x: Any) -> bool:
    is_plain = type(array) in ARRAYS and (x._data is None or type(x._data) is type(array))
    return is_plain and x._layout is None and array.shape == x.shape and array.dtype == x.dtype
