"""Remember how Chainer's nodes were applied, so that a like call goes straight to its kernels.

A *planner* takes a node and arrays, checks them, and returns a *runner*. That takes a node and
arrays too, and serves every call with the same attributes, shapes, strides, dtypes and settings.
So a planner must not look at the values in an array.
"""

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import Device, device_of

Runner = Callable[[Any, Sequence[Array]], Sequence[Array]]
Planner = Callable[[Any, Sequence[Array]], Runner]

# By the patched method that they stand for. These give None instead of declining.
PLANNERS: dict[object, Callable[[Any, Sequence[Array]], Runner | None]] = {}

_MOST_CALLS = 4096
_MOST_INTEGERS = 64  # in an array that counts by its values, as the widths of a pad must
_SIMPLE = {bool, int, float, str, tuple, type, type(None), *np.ScalarType}
_DISPATCHER = chainer.FunctionNode.forward
_METHODS = operator.attrgetter("forward", "forward_cpu", "forward_gpu")
_CONFIGURED = operator.itemgetter("type_check", "use_ideep")


class Call(NamedTuple):
    device: Device
    forward: Runner | None
    backward: dict[Any, Runner | None]  # by what the backward pass depends on

    def __reduce__(self) -> tuple[Any, ...]:
        """A node that is pickled or copied has None instead, and takes the general way."""
        return type(None), ()


_calls: dict[Any, Call] = {}
forget = _calls.clear


def find(node: Any, arrays: Sequence[Array], configuration: dict[str, Any]) -> Call | None:
    """Its type checks have passed. None if Chainer must apply the node itself."""
    if not (kind := type(node)).__module__.startswith("chainer.functions."):
        return None
    device = device_of(arrays[0])
    try:
        signatures = map(device.signature, arrays)
        settings = device.settings(configuration), _CONFIGURED(configuration)
        key: Any = kind, _METHODS(kind), settings, *_attributes(node), *signatures
        if call := _calls.get(key):
            return call
    except (AttributeError, TypeError):  # Something cannot be a key.
        key = None
    if len({*map(type, arrays)}) > 1:
        return None
    node._input_layouts = (None,) * len(arrays)
    if configuration["type_check"]:
        node._check_data_type_forward(arrays)
    if key is None:
        return Call(device, None, {})
    if len(_calls) >= _MOST_CALLS:
        forget()
    own = node.forward_cpu if device.is_host else node.forward_gpu
    method = own if _function(node.forward) is _DISPATCHER else node.forward
    call = _calls[key] = Call(device, plan(method, node, arrays, device), {})
    return call


def plan(method: Any, node: Any, arrays: Sequence[Array], device: Device) -> Runner | None:
    with device.current():
        return planner(node, arrays) if (planner := PLANNERS.get(_function(method))) else None


def _function(method: Any) -> object:
    return getattr(method, "__func__", None)


def _attributes(node: Any) -> list[Any]:
    attributes = vars(node)
    values = [*attributes.values()]
    kinds = [*map(type, values)]
    for i, kind in () if _SIMPLE.issuperset(kinds) else enumerate(kinds):
        if kind not in _SIMPLE:
            values[i] = _key_of(values[i], kind)
    return [*attributes, *kinds, *values]


def _key_of(value: Any, kind: type) -> object:
    if kind is np.ndarray and value.dtype.kind in "iu" and value.size <= _MOST_INTEGERS:
        return value.shape, value.dtype, value.tobytes()
    if kind is dict:
        return tuple(value.items())
    # Any other function or object may change, or hold much memory.
    if kind is types.FunctionType and value.__qualname__.isidentifier():
        return value
    return device_of(value).signature(value)  # Anything but an array raises a TypeError.
