"""Launch kernels.cu."""

import functools
from typing import Any, cast

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars, Task

_FILE = "operators/softmax/kernels.cu"
_FEW = 8  # pixels, or classes
_FILLING = 1 << 17  # threads that keep a large GPU busy


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    routine = _counting if task.title == "counted" else _routine
    return [Candidate("pixels", functools.partial(routine, task), takes_slots=True)]


def _counting(task: Task) -> Routine:
    device, blocks = cast(Gpu, task.device), ceil_div(task.size, packets.THREADS)
    kernel = device.kernel(packets.source(_FILE, 4), "counted")

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        labels, numbers = device.packed(inputs[0], device.index_dtype), (task.size, *scalars)
        values = [by_value(each, "i8") for each in numbers]
        kernel(blocks, packets.THREADS, (labels.data, outputs[0].data, *values))

    return run


def _routine(task: Task) -> Routine:
    device, (shape, dtype) = cast(Gpu, task.device), task.outputs[0]
    if shape[1] >= 1 << 24:
        raise Refusal("there are too many classes")
    source = packets.source(_FILE, dtype.itemsize)
    kernel = device.kernel(source, "softmax" if task.title == "cross_entropy" else task.title)
    is_spread = shape[1] >= 2 * packets.WARP and shape[2] >= _FEW and shape[0] * shape[2] < _FILLING
    team, real = packets.WARP if is_spread or shape[2] < _FEW < shape[1] else 1, sum_dtype(dtype)
    grid = ceil_div(shape[0] * shape[2] * team, packets.THREADS)
    sizes, null = by_value((*shape, team, int(is_spread)), "i8"), device.null

    def pointer(array: Array, dtype: Dtype) -> Any:
        return null if array is None else device.packed(array, dtype).data

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        x, results = pointer(inputs[0], dtype), [each.data for each in outputs]
        if task.title == "softmax":
            arguments = [x, null, null, *results, null, sizes, by_value(0, "i8")]
        elif task.title == "softmax_gradient":
            arguments = [x, pointer(inputs[1], dtype), *results, sizes]
        else:
            arguments = [x, pointer(inputs[1], device.index_dtype), pointer(inputs[2], real)]
            factors = inputs[3:]  # Only the gradient has them.
            arguments += [pointer(each, real) for each in factors]
            arguments += *results, sizes, by_value(scalars[0], "i8")
            arguments += [by_value(int(each.size > 1), "i8") for each in factors]
        kernel(grid, packets.THREADS, arguments)

    return run
