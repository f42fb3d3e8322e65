"""Plan a call of Chainer's node that is like no earlier one. src/calls.hpp keeps the plan."""

from collections.abc import Callable
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.settings import of_chainer
from chainer_deconv.devices import Device, device_of
from chainer_deconv.graph.runners import Arrays, Repeated, Runner

# By the patched method that they stand for. These give None instead of declining.
PLANNERS: dict[object, Callable[[Any, Arrays], Runner | None]] = {}

_MOST_INTEGERS = 64  # in an array that counts by its values, as the widths of a pad must
_DISPATCHER = chainer.FunctionNode.forward


def plan_forward(node: Any, arrays: Arrays) -> Repeated | None:
    """It makes the type checks. None if Chainer must apply the node itself."""
    if is_watched(configuration := of_chainer()) or len({*map(type, arrays)}) > 1:
        return None
    node._input_layouts, device = (None,) * len(arrays), device_of(arrays[0])
    if configuration["type_check"]:
        node._check_data_type_forward(arrays)
    own = node.forward_cpu if device.is_host else node.forward_gpu
    method = own if _function(node.forward) is _DISPATCHER else node.forward
    runner = _plan(method, node, arrays, device)
    return Repeated(runner, lambda node, arrays: node.forward(arrays), device)


def plan_backward(node: Any, arrays: Arrays) -> Repeated:
    """Its runner gives None for a call that needs Chainer's nodes."""
    device = node._runner.device
    return Repeated(_plan(node.backward, node, arrays, device), lambda *_: None, device)


def key_of(value: Any) -> object:
    """Plain values that stand for an attribute. None for what may change, or hold much memory."""
    if type(value) is np.ndarray:
        if value.dtype.kind in "iu" and value.size <= _MOST_INTEGERS:
            return value.shape, value.dtype.str, value.tobytes()
        return value.shape, value.dtype.str, value.strides, value.flags.aligned
    if isinstance(value, np.number | np.bool_):
        return value.tobytes()
    return value.str if isinstance(value, np.dtype) else None


def is_watched(settings: dict[str, Any]) -> bool:
    # onnx_chainer watches by replacing the method.
    is_wrapped = chainer.FunctionNode.apply.__module__ != "chainer.function_node"
    return bool(
        is_wrapped or settings["debug"] or settings["schedule_func"] or chainer.get_function_hooks()
    )


def _plan(method: Any, node: Any, arrays: Arrays, device: Device) -> Runner | None:
    with device.current():
        return planner(node, arrays) if (planner := PLANNERS.get(_function(method))) else None


def _function(method: Any) -> object:
    return getattr(method, "__func__", None)
