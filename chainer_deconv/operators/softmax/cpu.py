"""Call cpu.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task

_CYCLES_PER_ELEMENT = 4


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return core_kernel(task.title, settings, task.size * _CYCLES_PER_ELEMENT)
