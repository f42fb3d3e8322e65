"""Maps that treat each spatial axis by itself: pooling, unpooling, resizing and their gradients."""

import math

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task
from chainer_deconv.operators.resampling.taps import Line, Windows

OPERATOR = Operator(__name__, {"native": "cpu"})

_INDEX = np.dtype(np.intp)


def weighted_sums(x: Array, lines: tuple[Line, ...], transposed: bool = False) -> Array:
    """The transposed map is the gradient: it goes from each line's outsize to its size."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    size = max(x.size, math.prod(shape))
    task = Task("weighted_sums", device_of(x), size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, (x,))[0]


def maxima(x: Array, lines: tuple[Windows, ...]) -> list[Array]:
    """Each window's maximum, and the number of its first tap that has it. NaN is the largest."""
    shape = (*x.shape[:2], *[line.outsize for line in lines])
    task = Task("maxima", device_of(x), x.size, ((shape, x.dtype), (shape, _INDEX)), (lines, False))
    return dispatch.run(OPERATOR, task, (x,))


def at_taps(x: Array, taps: Array, lines: tuple[Windows, ...], transposed: bool = False) -> Array:
    """Pick one tap of each window. Transposed, add each element of x to that tap, among zeros."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    size = max(x.size, math.prod(shape))
    task = Task("at_taps", device_of(x), size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, (np.ascontiguousarray(x), np.ascontiguousarray(taps)))[0]
