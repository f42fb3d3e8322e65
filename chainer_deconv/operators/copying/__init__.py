"""Copy between arrays of any float types and strides."""

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def assign(target: Array, source: Array) -> None:
    """``target[...] = source``, for arrays that share no memory."""
    task = Task("copy", device_of(target), target.size, options=(target.dtype, source.dtype))
    dispatch.run(OPERATOR, task, (source, target))
