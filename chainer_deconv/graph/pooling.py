"""The nodes of max pooling with switches. Each is the other's gradient."""

from collections.abc import Sequence
from typing import Any

import chainer

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.gradients import Variables
from chainer_deconv.operators import pooling
from chainer_deconv.operators.convolution.geometry import Axis


class MaxPoolingWithSwitchesND(chainer.FunctionNode):
    def __init__(self, switches: Array, axes: Sequence[Axis] = ()) -> None:
        self.switches, self.axes = switches, axes  # Only tiled() needs the axes.

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (pooling.pool(inputs[0], self.switches),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxUnpoolingND(self.switches, self.inputs[0].shape[2:]).apply(grad_outputs)


class MaxUnpoolingND(chainer.FunctionNode):
    axes: Sequence[Axis] = ()  # those of the pooling, if tiled() has found it

    def __init__(self, switches: Array, size: Shape) -> None:
        self.switches, self.size = switches, size

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (pooling.unpool(inputs[0], self.switches, self.size),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxPoolingWithSwitchesND(self.switches).apply(grad_outputs)
