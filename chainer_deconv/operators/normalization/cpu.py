"""Call cpu.cpp."""

import numpy as np

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars, Task

_CYCLES_PER_ELEMENT, _CYCLES_PER_ROW = 2, 100


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    (shape, _, options), maps = task.options, 2 if task.title == "normalization_gradients" else 1
    cycles = task.size * (_CYCLES_PER_ELEMENT + _CYCLES_PER_ROW / shape[2])
    (candidate,) = core_kernel(task.title, settings, cycles, *options)
    on_maps = candidate.build()

    def kernel(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        inputs = *[each.reshape(shape) for each in inputs[:maps]], *inputs[maps:]
        on_maps(inputs, (outputs[0].reshape(shape), *outputs[1:]), scalars)

    def normalize(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        kernel(inputs[:3], outputs, scalars[:1])
        if inputs[3] is not None:
            (_, mean, variance, _), decay = outputs, scalars[1]
            count = task.size // mean.size
            unbiased = count / max(count - 1, 1) * variance
            for average, new in zip(inputs[3:], (mean, unbiased), strict=True):
                average *= decay
                average += (1 - decay) * new

    def normalize_by(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        kernel((*inputs[:4], np.sqrt(np.reciprocal(inputs[4] + scalars[0]))), outputs, ())

    plan = {"normalize": normalize, "normalize_by": normalize_by}.get(task.title, kernel)
    return [candidate._replace(build=lambda: plan)]
