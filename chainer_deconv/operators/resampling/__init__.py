"""Maps that treat each spatial axis by itself: pooling, unpooling, resizing and their gradients."""

import math

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Task
from chainer_deconv.operators.resampling.taps import Line, Windows

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def sums(x: Array, lines: tuple[Line, ...], transposed: bool = False) -> Array:
    """The transposed map is the gradient: it goes from each line's outsize to its size."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    size = max(x.size, math.prod(shape))
    task = Task("weighted_sums", device_of(x), size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, (x,))[0]


def maxima(x: Array, lines: tuple[Windows, ...]) -> Arrays:
    """Each window's maximum, and the number of its first tap that has it.

    As in Chainer, NaN is the largest on a CPU, and is passed over on a GPU.
    """
    shape, device = (*x.shape[:2], *[line.outsize for line in lines]), device_of(x)
    outputs = (shape, x.dtype), (shape, device.index_dtype)
    task = Task("maxima", device, x.size, outputs, (lines, False))
    return dispatch.run(OPERATOR, task, (x,))


def at_taps(x: Array, taps: Array, lines: tuple[Windows, ...], transposed: bool = False) -> Array:
    """Pick one tap of each window. Transposed, add each element of x to that tap, among zeros."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    size, device = max(x.size, math.prod(shape)), device_of(x)
    if taps.shape != (x.shape if transposed else shape):
        raise ArgumentError(f"the indices have shape {taps.shape}: must be one for each window")
    task = Task("at_taps", device, size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, [*map(device.packed, (x, taps))])[0]
