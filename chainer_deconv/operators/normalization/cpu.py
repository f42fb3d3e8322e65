"""Call cpu.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task

_CYCLES_PER_ELEMENT, _CYCLES_PER_ROW = 2, 100


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    pixels = task.outputs[0][0][2]
    cycles = task.size * (_CYCLES_PER_ELEMENT + _CYCLES_PER_ROW / pixels)
    return core_kernel(task.title, settings, cycles, *task.options)
