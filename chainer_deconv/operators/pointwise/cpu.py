"""Call cpu.cpp."""

import math

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.pointwise import Problem, formulas

_CYCLES_PER_ELEMENT = 1


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    if not all(map(native.takes, problem.dtypes)):
        raise Refusal("it takes float16, float32 and float64 in the host's byte order")
    level, formula = native.level(settings.simd_level).name, formulas().index(problem.title)
    cycles = math.prod(problem.shape) * _CYCLES_PER_ELEMENT

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        arrays, threads = tuple(map(native.aligned, inputs)), native.threads_for(cycles)
        native.core().pointwise(level, threads, formula, arrays, outputs[0], float(scalars[0]))

    return [Candidate(f"loop on {level}", lambda: run)]
