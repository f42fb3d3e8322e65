"""One table says which operations each class of node stands for.

A decoder takes the tracer, the node and its inputs' values, and gives its outputs. If it gives
None, the node is foreign. The node has passed its type checks.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device
from chainer_deconv.operations import moves
from chainer_deconv.operations.base import Operation, Shaped
from chainer_deconv.operations.elements import Pointwise
from chainer_deconv.tracing.trace import Value

Outputs = Value | Sequence[Value] | None
Decoder = Callable[..., Outputs]

DECODERS: dict[str, Decoder] = {}  # by the name of a class of Chainer's, or of ours


class Writer(Protocol):
    """What a decoder asks of the tracer."""

    device: Device
    taps: dict[Value, Any]

    def add(self, operation: Operation, *inputs: Value) -> Value: ...

    def add_all(self, operation: Operation, *inputs: Value) -> Sequence[Value]: ...

    def elementwise(self, node: Any, inputs: Sequence[Value]) -> Outputs: ...

    def along(self, node: Any, x: Value, axes: Shape) -> Outputs: ...

    def foreign(
        self, node: Any, inputs: Sequence[Value], like: Shaped | None = None, reason: str = ""
    ) -> Outputs: ...

    def placeholder(self, value: Value) -> Any: ...

    def value_of(self, given: Any) -> Value: ...


def decodes(names: str) -> Callable[[Decoder], Decoder]:
    return lambda decoder: DECODERS.update(dict.fromkeys(names.split(), decoder)) or decoder


def reshaped(t: Writer, x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(map(int, shape))
    if x.array is not None:
        return Value.of(x.array.reshape(shape))
    return x if shape == x.shape else t.add(moves.Reshape.between(x.shape, shape), x)


def formula(t: Writer, name: str, *inputs: Value, number: Any = 0, dtype: Any = None) -> Value:
    own = inputs[0].dtype
    return t.add(
        Pointwise(name, own if dtype is None else np.dtype(dtype), float(own.type(number))), *inputs
    )
