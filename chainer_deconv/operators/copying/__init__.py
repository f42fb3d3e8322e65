"""Copy between arrays of any float types and strides."""

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task
from chainer_deconv.operators import pointwise

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def assign(target: Array, source: Array) -> None:
    """``target[...] = source``, for arrays that share no memory."""
    task = Task("copy", device_of(target), 0, options=(target.dtype, source.dtype))
    dispatch.run(OPERATOR, task, (source, target))


def fill(target: Array, value: float) -> None:
    pointwise.run("constant", target, scalar=value, out=target)


def readable(array: Array) -> Array:
    """An array that several kernels will read. If each would have to pack it, it is packed now."""
    if array.flags.c_contiguous or (device := device_of(array)).reads_any_strides:
        return array
    try:
        with device.current():
            assign(packed := device.empty(array.shape, array.dtype), array)
    except DECLINES:  # On ROCm, or with many axes. Each reader then packs it for itself.
        return array
    return packed
