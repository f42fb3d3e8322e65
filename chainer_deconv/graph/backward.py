"""Walk a graph backwards in Chainer's order, without the steps that plain arrays do not need."""

import heapq
from collections.abc import Sequence
from typing import Any

import chainer
from chainer import _backprop_utils

from chainer_deconv.core.settings import of_chainer
from chainer_deconv.devices import CPU, find_device
from chainer_deconv.graph.quick import ARRAYS, is_watched


def walk(starts: Sequence[Any], retain_grad: bool, loss_scale: float | None) -> Any:
    """From pairs of a variable's node and its gradient. NotImplemented if anyone is watching."""
    if is_watched(of_chainer()):
        return NotImplemented
    table = _backprop_utils.GradTable(accumulate_grad_inputs=True)
    reached, waiting, queued, leaves = [], list[Any](), set[Any](), set()
    for node, gradient in starts:
        table.accumulate(node, gradient)
        reached.append(node)
    node = gradient = None
    while True:
        for node in reached:
            if (function := node._creator_node) is None:
                leaves.add(node)
            elif function not in queued:
                heapq.heappush(waiting, (-function.rank, len(queued), function))
                queued.add(function)
        if not waiting:
            break
        reached = _step(heapq.heappop(waiting)[2], table, retain_grad)
    for node in leaves:
        gradient, variable = table.pop(node), node._variable()
        if variable is not None:
            variable._set_grad_var_without_check(gradient)
            variable._loss_scale = loss_scale
    return None


def _step(function: Any, table: Any, retain_grad: bool) -> list[Any]:
    """Pass gradients through one function, and list the inputs that got any."""
    results = [reference() for reference in function.outputs]
    incoming = tuple(
        [None if y is None or y._creator_node is None else table.pop(y) for y in results]
    )
    wanted = [index for index, x in enumerate(function.inputs) if x._requires_grad]
    if not wanted:
        return []
    data = tuple([x._data for x in function.inputs])
    arrays = tuple([None if each is None else each._data[0] for each in incoming])
    device = next(filter(None, map(find_device, data + arrays)), CPU)
    hooks = (function._local_function_hooks or {}).values()
    with device.current():
        for hook in hooks:
            hook.backward_preprocess(function, data, arrays)
        outgoing = {x: table.get_as_list(x) for x in function.inputs if x._requires_grad}
        _backprop_utils.backprop_step(function, tuple(wanted), incoming, outgoing, False)
        for hook in hooks:
            hook.backward_postprocess(function, data, arrays)
    if retain_grad:
        for y, gradient in zip(results, incoming, strict=True):
            if y is not None:
                y._set_grad_var_if_available(gradient)
    for x, gradients in outgoing.items():
        for array in [each.raw_array for each in gradients if each is not None]:
            is_plain = type(array) in ARRAYS and (x._data is None or type(x._data) is type(array))
            if not is_plain or x._layout or array.shape != x.shape or array.dtype != x.dtype:
                chainer.variable._check_grad_type(function, x, True, array)
    return [x for x, gradients in outgoing.items() if gradients]
