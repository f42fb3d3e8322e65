"""Call cpu.cpp."""

import numpy as np

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.slots import broadcast_to
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars, Task

_CYCLES_PER_ELEMENT = 4


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    if task.title == "counted":
        return [Candidate("NumPy's comparison", lambda: _counted)]
    (candidate,) = core_kernel(task.title, settings, _CYCLES_PER_ELEMENT)
    if task.title != "cross_entropy_gradient":
        return [candidate]
    kernel = candidate.build()

    def with_a_factor_for_each_pixel(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        y, labels, weights, factors = inputs
        kernel((y, labels, weights, broadcast_to(factors, labels.shape)), outputs, scalars)

    return [candidate._replace(build=lambda: with_a_factor_for_each_pixel)]


def _counted(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    np.not_equal(inputs[0], scalars[0], out=outputs[0])
