"""Call cpu.cpp."""

import numpy as np

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.channel_sum import Problem, arrays

_CYCLES_PER_ELEMENT = 0.5


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    if not all(map(native.takes, problem.dtypes)):
        return arrays.candidates(problem, settings)
    level = native.level(settings.simd_level).name

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        array, sums = native.aligned(inputs[0]), CPU.empty(outputs[0].shape, np.dtype("f8"))
        native.launch(
            "sum_channels", level, native.threads_for(array.size * _CYCLES_PER_ELEMENT), array, sums
        )
        native.launch("copy", level, 1, sums, outputs[0])

    return [Candidate(f"sum on {level}", lambda: run, takes_slots=True)]
