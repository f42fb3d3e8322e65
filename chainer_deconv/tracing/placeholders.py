"""Arrays that have a shape and no memory. Whatever would need their values raises."""

import types
from typing import Any, NoReturn

import numpy as np

from chainer_deconv.devices import Device
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.tracing.trace import Origin, Untraceable, Value

_BY_SHAPE = {"zeros_like", "ones_like", "empty_like", "full_like", "shape", "ndim", "size"}
_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_READS = (
    "array array_ufunc bool float int index complex iter neg pos abs invert lt le gt ge eq ne "
    "reduce_ex"
)


class Placeholder:
    """``isinstance`` takes it for an array. Being none, it cannot be read through C either."""

    __slots__ = "dtype", "ndim", "shape", "tracer", "value", "variable"

    def __init__(self, value: Value, tracer: Any) -> None:
        self.value, self.tracer = value, tracer
        self.variable: Any = type(None)  # Gives the variable that it was made for.
        self.shape, self.dtype, self.ndim = value.shape, value.dtype, len(value.shape)

    __class__ = property(lambda self: self.tracer.device.xp.ndarray)
    size = property(lambda self: int(np.prod(self.shape, dtype=object)))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"placeholder({self.shape}, {self.dtype})"

    def __getitem__(self, index: Any) -> Any:
        return self.tracer.indexed(self, index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        self.refuse("reads")

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, named: Any) -> Any:
        if function.__name__ not in _BY_SHAPE or arguments[0] is not self:
            self.refuse("reads")
        return function(
            np.broadcast_to(np.zeros((), self.dtype), self.shape), *arguments[1:], **named
        )

    def refuse(self, verb: str) -> NoReturn:
        reason = f"it {verb} the values of an array that depends on the input"
        cure = "Write that with Chainer's functions, or in the forward method of a FunctionNode"
        self.tracer.fault = self.tracer.fault or Untraceable(
            reason, Origin("", calling_line()), cure
        )
        raise self.tracer.fault  # The model may catch it, so the tracer raises it again.


class GpuPlaceholder(Placeholder):
    __slots__ = ()

    device = property(lambda self: self.tracer.device.xp.cuda.Device(self.tracer.device.index))
    data = property(lambda self: types.SimpleNamespace(device_id=self.tracer.device.index))


def kind_for(device: Device) -> type[Placeholder]:
    return Placeholder if device.is_host else GpuPlaceholder


def _refusing(verb: str) -> Any:
    return lambda self, *_, **__: self.refuse(verb)


for _name in *_READS.split(), *[side + each for each in _OPERATORS.split() for side in ("", "r")]:
    setattr(Placeholder, f"__{_name}__", _refusing("reads"))
for _name in "setitem", *[f"i{each}" for each in _OPERATORS.split()]:
    setattr(Placeholder, f"__{_name}__", _refusing("edits"))
