"""Copy between arrays of any float types and strides."""

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def assign(target: Array, source: Array) -> None:
    """``target[...] = source``, for arrays that share no memory."""
    dispatch.run(OPERATOR, _task(target, source.dtype, target.size), (source, target))


def prepare(like: Array, size: int) -> dispatch.Prepared:
    """For a source and a target, of this array's device and dtype, with `size` elements."""
    return dispatch.prepare(OPERATOR, _task(like, like.dtype, size))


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


def _task(target: Array, source: Dtype, size: int) -> Task:
    return Task("copy", device_of(target), size, options=(target.dtype, source))
