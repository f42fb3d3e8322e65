"""Call cpu.cpp and at_taps.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task
from chainer_deconv.operators.resampling.taps import tables

_CYCLES_PER_ELEMENT = 2


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    (lines, transposed), cycles = task.options, _CYCLES_PER_ELEMENT
    if task.title == "at_taps":
        windows = tuple((line.kernel, line.stride, line.pad) for line in lines)
        return core_kernel(task.title, settings, cycles, windows, int(transposed), size=task.size)
    return core_kernel(
        task.title,
        settings,
        cycles,
        tables(lines, transposed, task.title == "maxima"),
        size=task.size,
    )
