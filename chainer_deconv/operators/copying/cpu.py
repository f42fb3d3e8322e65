"""Call the device's own copy.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate, Task


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    return core_kernel("copy", settings, 1)
