"""A row of a family's table, and the one way in which a replacement declines a call.

The nodes keep their classes and attributes, so whatever looks at a graph sees no change.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError, Refusal
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.graph.gradients import Variables
from chainer_deconv.graph.quick import arrays_if_no_graph, plain_arrays, result_of

FORWARD = "forward_cpu", "forward_gpu"
ON_CPU, ANYWHERE, BACKWARD = ("forward_cpu",), ("forward",), ("backward",)
SHORTEST_ROW = 8  # Vectors run along the last axis.
TOO_SMALL = "it is so small that Chainer is as fast"

_FLOATS = {np.dtype(letter) for letter in "efd"}

log = logging.getLogger("chainer_deconv")

Replacement = Callable[..., Any]


class Row(NamedTuple):
    kind: type
    methods: tuple[str, ...]
    # It takes the method's arguments. NotImplemented passes the call on to Chainer's method.
    replacement: Replacement


class Declined(Exception):
    """Raised within `declining`, before the node has been changed."""


def decline(node: Any, reason: object) -> Any:
    if log.isEnabledFor(logging.INFO):
        log.info("%s stays with Chainer: %s", type(node).__name__, reason)
    return NotImplemented


def declining(compute: Replacement) -> Replacement:
    """Decline on Declined, and also if the back end that is forced has no kernel for the layer."""

    def replacement(node: Any, *arguments: Any) -> Any:
        try:
            return compute(node, *arguments)
        except (Declined, ArgumentError, Refusal) as reason:
            return decline(node, reason)

    return replacement


def fused_backward(compute: Callable[..., Sequence[Array]]) -> Replacement:
    """It takes the node, and arrays: its retained inputs, its retained outputs and the gradient.

    It makes no nodes, so Chainer's composed backward pass runs wherever someone would see them.
    """

    def backward(node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        variables = (*node.get_retained_inputs(), *node.get_retained_outputs(), *grad_outputs)
        arrays = arrays_if_no_graph(variables)
        if arrays is None or node._is_chainerx_fallback_mode or any(node._input_layouts or ()):
            raise Declined("a second derivative, a hook or another layout needs Chainer's nodes")
        found = compute(node, *arrays)
        return tuple([result_of(found[index], variables) for index in indexes])

    return declining(backward)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def require_size(size: int, least: int | None = None) -> None:
    if size < (CPU.small_size if least is None else least) or not size:
        raise Declined(TOO_SMALL)


def require_worth_threads(array: Array, size: int | None = None) -> None:
    """For what NumPy does in one pass at memory speed. It is slow at float16."""
    least = CPU.small_size * (1 if array.itemsize == 2 else 32)
    require_size(array.size if size is None else size, least)


def require_host_floats(*arrays: Array) -> None:
    for array in arrays:
        if type(array) is not np.ndarray:
            raise Declined("it has a kernel only for plain NumPy arrays")
        if array.dtype not in _FLOATS or not array.flags.aligned or not array.size:
            raise Declined("an array is empty, unaligned, or not float16, float32 or float64")
    if intel64.should_use_ideep(">=auto"):
        raise Declined("it runs on iDeep")


def require_rows(*arrays: Array) -> None:
    """NumPy would follow another order of the axes, where our kernels would gather."""
    for array in arrays:
        if not array.flags.c_contiguous and (
            array.shape[-1] < SHORTEST_ROW or array.strides[-1] not in (0, array.itemsize)
        ):
            raise Declined("an array's last axis is short, or not contiguous")


def require_on_any_device(*arrays: Array, least: int | None = None) -> None:
    """For an operator that is bound by memory, and has a CUDA kernel too."""
    require(plain_arrays(arrays), "its arrays are not NumPy's or CuPy's")
    device = device_of(arrays[0])
    require_size(arrays[0].size, least or device.small_size)
    if device is CPU:
        require_host_floats(*arrays)
        require_rows(*arrays)
