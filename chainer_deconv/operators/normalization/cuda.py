"""Launch kernels.cu."""

import functools
import math
from typing import cast

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.errors import ArgumentError, Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.cuda.slices import CONCLUDE, JOIN, SUMS_BYTES, Slices
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars, Task

_MOST_PARTS = 512  # that each full block of a unit adds up for itself


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return [Candidate("slices", functools.partial(_routine, task), takes_slots=True)]


def _routine(task: Task) -> Routine:
    device, dtype, (shape, side, options) = cast(Gpu, task.device), task.outputs[0][1], task.options
    if side not in (dtype, sum_dtype(dtype)):
        raise Refusal("gamma is neither of the type of x, nor of that in which it is summed")
    groups, is_gradient = options[0] if options else 0, task.title == "normalization_gradients"
    file = "operators/normalization/kernels.cu"
    source = packets.source(file, dtype.itemsize, PARAMETER_BYTES=side.itemsize)
    kernel = device.kernel(source, task.title)
    slices = Slices.of(device, shape, dtype.itemsize, by_sample=groups > 0)
    grid, block = slices.blocks, slices.threads
    together, samples = (shape[1] // groups, shape[0]) if groups else (1, 1)
    count = slices.number // together
    units = together, math.prod(shape) // count, shape[1], samples, count
    size = (count + grid) * SUMS_BYTES
    fixed = slices.argument, by_value(units, "i8"), *[by_value(each, "i8") for each in options[1:]]
    # The gradients of gamma and beta also sum over the samples.
    phases = slices.phases(are_independent=together == 1 and not (is_gradient and samples > 1))
    launches = [(grid, each) for each in phases]
    if together > 1 and together * slices.parts > _MOST_PARTS * block // packets.THREADS:
        launches[1:] = (count, by_value(JOIN, "i8")), (grid, by_value(JOIN | CONCLUDE, "i8"))
    maps = 2 if is_gradient else 1  # The inputs start with x, and perhaps gy.

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        pointers = [device.packed(each, dtype).data for each in inputs[:maps]]
        for each in inputs[maps:]:
            if each is not None and not (each.dtype == side and each._c_contiguous):
                raise ArgumentError("its parameters and statistics are strided, or differ in dtype")
            pointers.append(device.null if each is None else each.data)
        pointers += [each.data for each in outputs]
        numbers = [by_value(each, "f8") for each in scalars]
        if task.title == "normalize_by":
            return kernel(grid, block, (*pointers, slices.argument, *numbers))
        arguments = *pointers, device.workspace(size), *fixed, *numbers
        for blocks, phase in launches:
            kernel(blocks, block, (*arguments, phase))

    return run
