"""Maps that treat each spatial axis by itself: pooling, unpooling, resizing and their gradients."""

import math

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Task
from chainer_deconv.operators.resampling.taps import Line, Windows

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})
FEW_OUTPUTS, HUGE_WINDOW = 1 << 13, 1 << 12


def sums(x: Array, lines: tuple[Line, ...], transposed: bool = False) -> Array:
    """The transposed map is the gradient: it goes from each line's outsize to its size."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    if _is_idle(lines, x):
        return sums(x.reshape(x.shape[:-1]), lines[:-1], transposed).reshape(shape)
    if not transposed and _has_few_huge_windows(x, lines, math.prod(shape)):
        rows = sums(x.reshape(1, -1, x.shape[-1]), lines[-1:]).reshape(*x.shape[:-1], shape[-1])
        return sums(rows, (*lines[:-1], Windows(shape[-1], shape[-1], 1, 1, 0, "one")))
    size = max(x.size, math.prod(shape))
    task = Task("weighted_sums", device_of(x), size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, (x,))[0]


def maxima(x: Array, lines: tuple[Windows, ...]) -> Arrays:
    """Each window's maximum, and the number of its first tap that has it.

    As in Chainer, NaN is the largest on a CPU, and is passed over on a GPU.
    """
    shape, device = (*x.shape[:2], *[line.outsize for line in lines]), device_of(x)
    if _is_idle(lines, x):
        return [each.reshape(shape) for each in maxima(x.reshape(x.shape[:-1]), lines[:-1])]
    outputs = (shape, x.dtype), (shape, device.index_dtype)
    task = Task("maxima", device, x.size, outputs, (lines, False))
    return dispatch.run(OPERATOR, task, (x,))


def at_taps(x: Array, taps: Array, lines: tuple[Windows, ...], transposed: bool = False) -> Array:
    """Pick one tap of each window. Transposed, add each element of x to that tap, among zeros."""
    shape = (*x.shape[:2], *[line.size if transposed else line.outsize for line in lines])
    size, device = max(x.size, math.prod(shape)), device_of(x)
    if taps.shape != (x.shape if transposed else shape):
        raise ArgumentError(f"the indices have shape {taps.shape}: must be one for each window")
    if _is_idle(lines, x):
        flat = [each.reshape(each.shape[:-1]) for each in (x, taps)]
        return at_taps(flat[0], flat[1], lines[:-1], transposed).reshape(shape)
    task = Task("at_taps", device, size, ((shape, x.dtype),), (lines, transposed))
    return dispatch.run(OPERATOR, task, [*map(device.packed, (x, taps))])[0]


def _has_few_huge_windows(x: Array, lines: tuple[Line, ...], outputs: int) -> bool:
    """A GPU would stay idle, unless it first sums each row by itself. Float16 would round twice."""
    if device_of(x).is_host or x.itemsize < 4 or outputs >= FEW_OUTPUTS or len(lines) < 2:
        return False
    return bool(x.size >= HUGE_WINDOW * outputs and x.shape[-1] > lines[-1].outsize)


def _is_idle(lines: tuple[Line, ...], x: Array) -> bool:
    """Whether the last axis is one pixel that stays as it is. The host's vectors run along it."""
    last = lines[-1]
    is_unit = isinstance(last, Windows) and (last.size, last.outsize, last.kernel, last.pad) == (
        1,
        1,
        1,
        0,
    )
    return is_unit and len(lines) > 1 and device_of(x).is_host
