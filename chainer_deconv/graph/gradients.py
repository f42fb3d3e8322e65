"""Derivatives of every order.

The three passes are the partial derivatives of one form, linear in each of coarse, fine and W.
So the gradient of an operand is the pass that yields that operand, with the result's gradient
standing in for the result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import chainer

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import Declined
from chainer_deconv.devices import drafts
from chainer_deconv.graph import quick
from chainer_deconv.graph.quick import QuickNode, Variables
from chainer_deconv.graph.rules import TABLE, Arrays, Input, Node
from chainer_deconv.operators import channel_sum, convolution, copying, unshared
from chainer_deconv.operators.convolution.geometry import Geometry, Pass

_PASSES = {each.result: each for each in Pass}  # by the array that they compute


def _gradient(which: Pass, index: int, operands: Sequence[Any], gy: Any) -> tuple[Pass, Any, Any]:
    """The pass that gives the gradient of an operand, and its own two operands."""
    three = [*operands[:2]]
    three.insert(which.result, gy)  # Now they are coarse, fine and W.
    other = _PASSES[which.operands[index]]
    return other, three[other.operands[0]], three[other.operands[1]]


def of_arrays(which: Pass, geometry: Geometry, inputs: Sequence[Input], arrays: Arrays) -> Arrays:
    """A backward rule. The arrays start with the operands, and end with the result's gradient."""
    shapes = [*map(geometry.shape, (*which.operands, which.result))]
    if [each.shape for each in (*arrays[:2], arrays[-1])] != shapes:
        raise Declined("its arrays have changed since the forward pass")
    wanted = [index for index, x in enumerate(inputs) if x.is_wanted]
    gy = copying.readable(arrays[-1]) if wanted[1:] else arrays[-1]

    def gradient(index: int) -> Array:
        if index == 2:
            return channel_sum.run(gy, inputs[index].dtype)
        other, first, second = _gradient(which, index, arrays, gy)
        return convolution.run(other, geometry, inputs[index].dtype, first, second)

    found = iter(drafts.side_by_side([functools.partial(gradient, index) for index in wanted]))
    return [next(found) if x.is_wanted else None for x in inputs]


def of_variables(
    which: Pass, geometry: Geometry, node: Any, indexes: Sequence[int], gy: chainer.Variable
) -> Variables:
    """The same as nodes, which can be differentiated again."""
    if gy.shape != (expected := geometry.shape(which.result)) and not isinstance(node, LocalNode):
        raise ValueError(f"the gradient has shape {gy.shape}, but the inputs now give {expected}")
    operands, found = node.get_retained_inputs(), []
    for index in indexes:
        dtype = node.inputs[index].dtype
        if index == 2:
            found += BiasGradient(dtype).apply((gy,))
        else:
            other, *inputs = _gradient(which, index, operands, gy)
            kind = LocalNode if isinstance(node, LocalNode) else PassNode
            found += kind(other, geometry, dtype).apply(inputs)
    return tuple(found)


def of_own(
    node: Any,
    indexes: Sequence[int],
    grad_outputs: Variables,
    describe: Callable[[], tuple[Pass, Geometry]],
) -> Variables:
    if (rules := TABLE.get(type(node))) and rules.backward:
        found = quick.backward(rules.backward, node, indexes, grad_outputs)
        if type(found) is not str:
            return found  # type: ignore[no-any-return]
    return of_variables(*describe(), node, indexes, grad_outputs[0])


class PassNode(QuickNode):
    def __init__(self, which: Pass, geometry: Geometry, dtype: Dtype) -> None:
        self.which, self.geometry, self.dtype = which, geometry, dtype

    @property
    def label(self) -> str:
        return self.which.title.title().replace(" ", "") + "ND"

    # What Chainer's profiling hooks print, and what onnx_chainer looks its converter up by.
    _impl_name = custom_function_node_name = property(lambda self: self.label)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (convolution.run(self.which, self.geometry, self.dtype, *inputs),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Variables:
        return of_own(self, indexes, grad_outputs, lambda: (self.which, self.geometry))


class LocalNode(PassNode):
    @property
    def label(self) -> str:
        return "Local" + super().label

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (unshared.run(self.which, self.geometry, self.dtype, *inputs),)


class BiasGradient(QuickNode):
    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (channel_sum.run(inputs[0], self.dtype),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Variables:
        (source,) = self.inputs
        # (channels,) -> (channels, 1...)
        column = grad_outputs[0].reshape(source.shape[1], *[1] * (len(source.shape) - 2))
        column = chainer.functions.cast(column, source.dtype)
        return (chainer.functions.broadcast_to(column, source.shape),)


def _forward(node: Node, *arrays: Array) -> Arrays:
    node.retain((0, 1))
    return (convolution.run(node.which, node.geometry, node.dtype, *arrays),)


def _backward(node: Node, *arrays: Array) -> Arrays:
    return of_arrays(node.which, node.geometry, node.inputs, arrays)


quick.register(PassNode, _forward, _backward, options=("which", "geometry", "dtype"))
quick.register(
    BiasGradient, lambda node, gy: (channel_sum.run(gy, node.dtype),), None, options=("dtype",)
)
