"""Launch kernels.cu."""

import functools
from typing import Any, cast

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import ceil_div, power_of_two
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars, Task

_FILE = "operators/softmax/kernels.cu"
_FEW = 8  # pixels
_HELD = 16  # classes that a thread keeps in registers
_FILLING = 1 << 17  # threads that keep a large GPU busy


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    routine = _counting if task.title == "counted" else _routine
    return [Candidate("pixels", functools.partial(routine, task), takes_slots=True)]


def _counting(task: Task) -> Routine:
    device, blocks = cast(Gpu, task.device), ceil_div(task.size, packets.THREADS)
    kernel = device.kernel(packets.source(_FILE, 4, HELD=_HELD), "counted")

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        labels, numbers = device.packed(inputs[0], device.index_dtype), (task.size, *scalars)
        values = [by_value(each, "i8") for each in numbers]
        kernel(blocks, packets.THREADS, (labels.data, outputs[0].data, *values))

    return run


def _routine(task: Task) -> Routine:
    device, (shape, dtype) = cast(Gpu, task.device), task.outputs[0]
    if shape[1] >= 1 << 24:
        raise Refusal("there are too many classes")
    samples, classes, pixels = shape
    # Where pixels are few, more threads share the classes.
    share = _HELD if pixels >= _FEW and samples * pixels >= _FILLING else packets.IN_FLIGHT
    team = min(power_of_two(ceil_div(classes, share)), packets.WARP)
    teams = packets.THREADS // team
    source = packets.source(_FILE, dtype.itemsize, HELD=_HELD)
    kernel = device.kernel(source, "softmax" if task.title == "cross_entropy" else task.title)
    apart, grid = teams if pixels >= _FEW and team > 1 else 1, ceil_div(samples * pixels, teams)
    sizes, null, real = by_value((*shape, team, teams, apart), "i8"), device.null, sum_dtype(dtype)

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
