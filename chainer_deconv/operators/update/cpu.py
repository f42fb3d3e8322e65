"""Call cpu.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task
from chainer_deconv.operators.update import rules


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    cycles = task.size * (2 + task.options)  # One for each array.
    return core_kernel("update", settings, cycles, rules().index(task.title))
