"""Call cpu.cpp and at_taps.cpp."""

import math

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task
from chainer_deconv.operators.resampling.taps import Line

_CYCLES_PER_ELEMENT = 2


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    (lines, transposed), cycles = task.options, task.size * _CYCLES_PER_ELEMENT
    if task.title == "at_taps":
        windows = tuple((line.kernel, line.stride, line.pad) for line in lines)
        return core_kernel(task.title, settings, cycles, windows, int(transposed))
    tables = [_table(line, transposed) for line in lines]
    if task.title == "maxima":  # The axes' weights add up to a tap's number.
        for axis, (*_, weights) in enumerate(tables):
            weights *= math.prod(line.kernel for line in lines[axis + 1 :])
    return core_kernel(task.title, settings, cycles, tuple(tables))


def _table(line: Line, transposed: bool) -> tuple[Array, Array, Array]:
    """In compressed rows. One spare tap at the end keeps the arrays from being empty."""
    outputs, inputs, weights = line.taps()
    if transposed:
        outputs, inputs = inputs, outputs
    order, count = np.argsort(outputs, kind="stable"), line.size if transposed else line.outsize
    starts = np.searchsorted(outputs[order], np.arange(count + 1))
    return starts.astype("i8"), np.r_[inputs[order], 0].astype("i8"), np.r_[weights[order], 0.0]
