"""Launch kernel.cu."""

import functools
import math
from typing import cast

import numpy as np

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars, Task
from chainer_deconv.operators.resampling.taps import tables

SUM, MAXIMUM, PICK, GATHER = range(4)

_PLANES, _MOST_ROUNDS = 8, 4  # A team takes so many planes at once, and so often.
_LONG_ROW, _LONG_WINDOW = 16, 1024  # From this many taps, a warp shares each window.
_FILLING = 1 << 19  # outputs that keep a large GPU busy. With fewer, it shares short ones too.


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return [Candidate("taps", functools.partial(_routine, task), takes_slots=True)]


def _routine(task: Task) -> Routine:
    device = cast(Gpu, task.device)
    (shape, dtype), (lines, transposed) = task.outputs[0], task.options
    mode = {"weighted_sums": SUM, "maxima": MAXIMUM}.get(task.title, GATHER if transposed else PICK)
    file = "operators/resampling/kernel.cu"
    source = packets.source(file, dtype.itemsize, MODE=mode, AXES=len(lines), PLANES=_PLANES)
    found = tables(lines, transposed, mode != SUM)
    sizes = [line.outsize if transposed else line.size for line in lines]
    if max(sizes + [len(inputs) for _, inputs, _ in found]) >= 2**31 - packets.WARP:
        raise Refusal("an axis has 2**31 taps")
    longest = [int(np.diff(starts).max()) for starts, *_ in found]
    planes, outputs = shape[0] * shape[1], math.prod(shape[2:])
    least = _LONG_WINDOW if planes * outputs >= _FILLING else packets.WARP
    is_long = mode in (SUM, MAXIMUM) and (longest[-1] >= _LONG_ROW or math.prod(longest) >= least)
    team = packets.WARP if is_long else 1
    kernel = device.kernel(source, "resample_in_warps" if is_long else "resample")
    kinds = "i4", "i4", sum_dtype(dtype)
    kept = [
        [device.constant(array.astype(kind)) for array, kind in zip(table, kinds, strict=True)]
        for table in found
    ]
    # Over several rounds, neighbours would drift apart, and no longer share the lines they read.
    most = _MOST_ROUNDS if outputs > math.prod(sizes) else 1
    rounds = min(ceil_div(planes * outputs * team, 2 * _PLANES * _FILLING), most)
    numbers = [planes, math.prod(sizes), outputs, rounds, max(planes - _PLANES, 0)]
    for size in math.prod(sizes), outputs:  # Planes beyond the last one repeat it.
        numbers += [min(j, planes - 1) * size * dtype.itemsize for j in range(_PLANES)]
    for size, outsize, table in zip(sizes, shape[2:], kept, strict=True):
        numbers += size, outsize, *[array.data.ptr for array in table]
    threads = ceil_div(planes, rounds * _PLANES) * outputs * team
    grid, argument = ceil_div(threads, packets.THREADS), by_value(tuple(numbers), "i8")

    # The argument has only the tables' addresses, so the routine itself must keep them alive.
    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars, kept: object = kept) -> None:
        taps = [
            device.packed(each, device.index_dtype).data for each in (*inputs[1:], *outputs[1:])
        ]
        x, y = device.packed(inputs[0], dtype).data, outputs[0].data
        kernel(grid, packets.THREADS, (x, *(taps or [device.null]), y, argument))

    return run
