"""A row of a family's table, and the one way in which a replacement declines a call.

The nodes keep their classes and attributes, so whatever looks at a graph sees no change.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES, Declined
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.devices.cuda import tapes
from chainer_deconv.graph.gradients import Variables
from chainer_deconv.graph.quick import arrays_if_no_graph, result_of
from chainer_deconv.graph.runners import Planner, Runner

FORWARD = "forward_cpu", "forward_gpu"
ON_CPU, ANYWHERE, BACKWARD = ("forward_cpu",), ("forward",), ("backward",)
TOO_SMALL = "it is so small that Chainer is as fast"

_FLOATS = {np.dtype(letter) for letter in "efd"}

log = logging.getLogger("chainer_deconv")

Replacement = Callable[..., Any]


class Row(NamedTuple):
    kind: Any  # a class or a module
    methods: tuple[str, ...]
    # It takes the method's arguments. NotImplemented passes the call on to Chainer's method.
    replacement: Replacement
    # For the quick paths, which then pass over the replacement. It may give None, to run that.
    planner: Callable[[Any, Sequence[Array]], Runner | None] | None = None


def decline(node: Any, reason: object) -> Any:
    tapes.note_other_work()
    if log.isEnabledFor(logging.INFO):
        log.info("%s stays with Chainer: %s", type(node).__name__, reason)
    return NotImplemented


def declining(compute: Replacement) -> Replacement:
    def replacement(node: Any, *arguments: Any) -> Any:
        try:
            return compute(node, *arguments)
        except DECLINES as reason:
            return decline(node, reason)

    return replacement


def forward_row(kind: Any, methods: tuple[str, ...], planner: Planner) -> Row:
    replacement = declining(lambda node, inputs: tuple(planner(node, inputs)(node, inputs)))
    return Row(kind, methods, replacement, planner)


def backward_row(kind: Any, planner: Planner) -> Row:
    """It makes no nodes, so Chainer's composed backward pass runs wherever someone sees them."""

    def backward(node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        variables = (*node.get_retained_inputs(), *node.get_retained_outputs(), *grad_outputs)
        arrays = arrays_if_no_graph(variables)
        if arrays is None or node._is_chainerx_fallback_mode or any(node._input_layouts or ()):
            raise Declined("a second derivative, a hook or another layout needs Chainer's nodes")
        found = planner(node, arrays)(node, arrays)
        return tuple([result_of(found[index], variables) for index in indexes])

    return Row(kind, BACKWARD, declining(backward), planner)


def quick_row(kind: Any, planner: Planner) -> Row:
    """For a backward pass that needs no kernel, and so gains only on the quick path."""
    return Row(kind, BACKWARD, lambda *_: NotImplemented, planner)


def by_gradient_node(kind: Any) -> Row:
    """For a layer whose backward pass only applies a node that we have patched."""

    def backward(node: Any, arrays: Sequence[Array]) -> Sequence[Array]:
        return [node.backward((0,), (result_of(arrays[-1], ()),))[0].raw_array]

    def plan(node: Any, arrays: Sequence[Array]) -> Runner:
        require(not any(x.requires_grad for x in node.inputs[1:]), "its labels are a variable")
        require(node.inputs[0].dtype.kind == "f", "its input has no gradient")
        return backward

    return quick_row(kind, plan)


def direct_row(kind: Any, methods: tuple[str, ...], compute: Runner) -> Row:
    """For a forward pass that makes its checks at every call, until a tape takes over."""
    return Row(kind, methods, declining(compute), lambda *_: compute)


def unplanned(compute: Callable[..., Sequence[Array]]) -> Planner:
    """For a function of the node and each array, that makes its checks at every call."""
    return lambda *_: lambda node, arrays: compute(node, *arrays)


def shortcut(planner: Replacement, stock: Runner | None, node: Any, arrays: Sequence[Array]) -> Any:
    """A runner. If the planner declines, it is the method of Chainer's that is given."""
    try:
        return planner(node, arrays)
    except DECLINES as error:
        reason = str(error)
        return stock and (lambda node, arrays: (decline(node, reason), stock(node, arrays))[1])


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def numbers(*values: Any) -> tuple[float, ...]:
    """Chainer would also take an array for a hyperparameter."""
    for value in values:
        require(isinstance(value, float | int | np.number), "a hyperparameter is not a number")
    return tuple(map(float, values))


def require_size(array: Array, least: float = 1, size: int | None = None) -> None:
    """For what Chainer does in several steps. `least` counts the CPU's small sizes."""
    if (array.size if size is None else size) < least * CPU.small_size and device_of(array).is_host:
        raise Declined(TOO_SMALL)


def require_large(array: Array, least: float = 16) -> None:
    """For what NumPy does in one pass at memory speed. It is slow at float16."""
    require_size(array, least if array.itemsize > 2 else 1)


def require_floats(*arrays: Array) -> None:
    device = device_of(arrays[0])
    for array in arrays:
        if not device.is_plain(array):
            raise Declined("its arrays are not all plain, aligned and on one device")
        if array.dtype not in _FLOATS or not array.size:
            raise Declined("an array is empty, or not float16, float32 or float64")
    if device.is_host and intel64.should_use_ideep(">=auto"):
        raise Declined("it runs on iDeep")


def require_rows(*arrays: Array) -> None:
    """NumPy would follow another order of the axes, where vectors would gather."""
    for array in arrays:
        if (
            not array.flags.c_contiguous
            and (shortest := device_of(array).shortest_row)
            and (array.shape[-1] < shortest or array.strides[-1] not in (0, array.itemsize))
        ):
            raise Declined("an array's last axis is short, or not contiguous")


def require_long(array: Array, length: int, rows: float = 1) -> None:
    """`rows` counts the shortest rows of the array's device."""
    require(length >= rows * device_of(array).shortest_row, "its rows are short")
