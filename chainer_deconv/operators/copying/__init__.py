"""Copy between arrays of any float types and strides."""

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu"})


def assign(target: Array, source: Array) -> None:
    """``target[...] = source``, for arrays that share no memory."""
    dispatch.run(OPERATOR, Task("copy", device_of(target), target.size), (source, target))
