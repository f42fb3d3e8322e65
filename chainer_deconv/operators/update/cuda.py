"""Launch kernel.cu. Its arguments list the arrays, so nothing is sent to the GPU beforehand."""

import functools
from collections.abc import Iterator
from typing import cast

import numpy as np

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, as_argument
from chainer_deconv.engine.operator import Arrays, Candidate, Plan, Scalars, Task
from chainer_deconv.operators.update import SLOTS, rules

TENSORS = 60  # They and the hyperparameters fit the 4 KiB that a kernel's arguments may take.

_UNUSED = [0] * (SLOTS + 1) + [2**62]


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return [Candidate("many tensors", functools.partial(_plan, task))]


def _plan(task: Task) -> Plan:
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
        step = as_argument(np.array([scalars[0], *scalars[1], *[0] * 8][:9], real))
        for blocks, numbers in _launches(inputs, packets.THREADS * packets.IN_FLIGHT * width):
            numbers += _UNUSED * (TENSORS - len(numbers) // len(_UNUSED))
            kernel((blocks,), (packets.THREADS,), (as_argument(np.array(numbers, "i8")), step))

    return run


def _launches(inputs: Arrays, share: int) -> Iterator[tuple[int, list[int]]]:
    """An array that links share comes twice, and must then be updated in two launches."""
    addresses = [0 if each is None else each.data.ptr for each in inputs]
    blocks, numbers, seen = 0, list[int](), set[int]()
    for first in range(0, len(inputs), SLOTS):
        if len(seen) == TENSORS or addresses[first] in seen:
            yield blocks, numbers
            blocks, numbers, seen = 0, [], set()
        size = inputs[first].size
        numbers += *addresses[first : first + SLOTS], size, blocks
        blocks += (size + share - 1) // share
        seen.add(addresses[first])
    yield blocks, numbers
