"""Launch kernel.cu. Its arguments list the arrays, so nothing is sent to the GPU beforehand."""

import functools
import itertools
from typing import cast

import numpy as np

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, as_argument
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars, Task
from chainer_deconv.operators.update import PLACES, rules

TENSORS = 55  # They and the hyperparameters fit the 4 KiB that a kernel's arguments may take.
_ZEROS = (0.0,) * 8


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return [Candidate("many tensors", functools.partial(_routine, task))]


def _routine(task: Task) -> Routine:
    states, dtype, gradient_dtype = task.options
    width = packets.width(max(dtype.itemsize, gradient_dtype.itemsize))
    source = packets.source(
        "operators/update/kernel.cu",
        dtype.itemsize,
        width,
        CHOSEN=rules().index(task.title),
        STATES=states,
        GRADIENT_BYTES=gradient_dtype.itemsize,
        TENSORS=TENSORS,
    )
    kernel, real = cast(Gpu, task.device).kernel(source, "update"), sum_dtype(dtype)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        addresses = [0 if each is None else each.data.ptr for each in inputs]
        # An array that links share comes twice, and must then be updated in two launches.
        most = TENSORS if len({*addresses[::PLACES]}) * PLACES == len(inputs) else 1
        stop = 0
        rates = [each[0] for each in scalars[1]]
        for shared, alike in itertools.groupby([each[1:] for each in scalars[1]]):
            step = as_argument(np.array((scalars[0], 0, *shared, *_ZEROS)[:9], real))
            start, stop = stop, stop + len([*alike]) * PLACES
            for first in range(start, stop, most * PLACES):
                last = min(first + most * PLACES, stop)
                sizes = [each.size for each in inputs[first:last:PLACES]]
                blocks, layout = _layout(tuple(sizes), packets.THREADS * packets.IN_FLIGHT * width)
                (table := layout.copy())[: last - first] = addresses[first:last]
                table[-TENSORS:].view("f8")[: len(sizes)] = rates[first // PLACES : last // PLACES]
                kernel(blocks, packets.THREADS, (as_argument(table), step))

    return run


@functools.lru_cache(maxsize=256)
def _layout(sizes: tuple[int, ...], share: int) -> tuple[int, Array]:
    """The number of blocks, and the kernel's Tensors without their addresses and rates."""
    table = np.zeros((PLACES + 3, TENSORS), "i8")
    starts = np.cumsum([0, *[ceil_div(size, share) for size in sizes]])
    table[PLACES + 1] = 2**62
    table[PLACES:-1, : len(sizes)] = sizes, starts[:-1]
    return int(starts[-1]), table.ravel()
