"""Derivatives of every order.

The three passes are the partial derivatives of one form, linear in each of coarse, fine and W.
So the gradient of an operand is the pass that yields that operand, with the result's gradient
standing in for the result.
"""

from collections.abc import Sequence

import chainer

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.graph.quick import QuickNode, arrays_if_no_graph, result_of
from chainer_deconv.operators import channel_sum, convolution, copying, unshared
from chainer_deconv.operators.convolution.geometry import Geometry, Pass

Variables = Sequence[chainer.Variable]

PASSES = {each.result: each for each in Pass}  # by the array that they compute


def gradients(
    which: Pass,
    geometry: Geometry,
    operands: Variables,
    dtypes: Sequence[Dtype],
    result_gradient: chainer.Variable,
    wanted: Sequence[int],
    node: "type[PassNode] | None" = None,
) -> Variables:
    """The gradients of the `wanted` inputs of a pass: 0 and 1 are its operands, 2 is its bias."""
    if len(wanted) > 1 and (plain := arrays_if_no_graph((result_gradient,))):
        result_gradient = result_of(copying.readable(plain[0]), (result_gradient,))
    variables = [*operands]
    variables.insert(which.result, result_gradient)  # Now they are coarse, fine and W.
    arrays, node = arrays_if_no_graph(variables), node or PassNode
    found: list[chainer.Variable] = []
    for index in wanted:
        if index == 2:
            found += BiasGradient(dtypes[index]).apply((result_gradient,))
            continue
        other = PASSES[which.operands[index]]
        left, right = other.operands
        inputs = variables[left], variables[right]
        if arrays:
            array = node.run(other, geometry, dtypes[index], arrays[left], arrays[right])
            found.append(result_of(array, inputs))
        else:
            found += node(other, geometry, dtypes[index]).apply(inputs)
    return tuple(found)


class PassNode(QuickNode):
    def __init__(self, which: Pass, geometry: Geometry, dtype: Dtype) -> None:
        self.which, self.geometry, self.dtype = which, geometry, dtype

    @staticmethod
    def run(which: Pass, geometry: Geometry, dtype: Dtype, /, *inputs: Array) -> Array:
        return convolution.run(which, geometry, dtype, *inputs)

    @property
    def label(self) -> str:
        return self.which.title.title().replace(" ", "") + "ND"

    # What Chainer's profiling hooks print, and what onnx_chainer looks its converter up by.
    _impl_name = custom_function_node_name = property(lambda self: self.label)

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        self.retain_inputs((0, 1))
        return (self.run(self.which, self.geometry, self.dtype, *inputs),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Variables:
        operands, dtypes = self.get_retained_inputs(), [node.dtype for node in self.inputs]
        return gradients(
            self.which, self.geometry, operands, dtypes, grad_outputs[0], indexes, type(self)
        )


class LocalNode(PassNode):
    @staticmethod
    def run(which: Pass, geometry: Geometry, dtype: Dtype, /, *inputs: Array) -> Array:
        return unshared.run(which, geometry, dtype, *inputs)

    @property
    def label(self) -> str:
        return "Local" + super().label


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
