"""The gradients of one backward pass. Between rules they stay arrays, which cost less."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from chainer import _backprop_utils
from chainer.functions.math.basic_math import Add

from chainer_deconv.core.dtypes import Array
from chainer_deconv.graph.compiled import steps
from chainer_deconv.graph.guards import guard_of
from chainer_deconv.graph.quick import plain_arrays
from chainer_deconv.graph.rules import TABLE


class GradientTable(_backprop_utils.GradTable):
    """A variable's node has an array in `arrays`, or a list of variables in Chainer's `grads`."""

    def __init__(self) -> None:
        super().__init__(accumulate_grad_inputs=True)
        self.arrays: dict[Any, Array] = {}

    def wrap(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            if node in self.arrays:
                self.grads[node] = [steps.variable(self.arrays.pop(node), True)]

    def unwrap(self, node: Any) -> None:
        listed = self.grads.get(node)
        if listed and (arrays := plain_arrays([_backprop_utils._reduce(listed)])):
            self.arrays[node] = arrays[0]
            del self.grads[node]

    def add(self, node: Any, array: Array) -> None:
        if node not in self.arrays:
            self.get_as_list(node)  # That fetches a leaf's old gradient.
            self.unwrap(node)
        if node in self.arrays and (total := _sum(self.arrays[node], array)) is not None:
            self.arrays[node] = total
            return
        self.wrap([node])
        (listed := self.get_as_list(node)).append(steps.variable(array, True))
        _backprop_utils._reduce(listed)


def _sum(*arrays: Array) -> Array | None:
    if (rules := TABLE.get(Add)) and type(
        found := steps.compute(rules.forward, Add(), arrays, None)
    ) is tuple:
        return found[0]
    first, second = arrays
    if type(first) is type(second) is np.ndarray and first.ndim and not guard_of(Add)():
        return (
            first + second if (first.shape, first.dtype) == (second.shape, second.dtype) else None
        )
    return None
