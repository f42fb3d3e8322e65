"""Call cpu.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Candidate
from chainer_deconv.operators.pointwise import Problem, formulas

_ELEMENTARY = "elu", "exponential", "hyperbolic_tangent", "sigmoid"


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    cycles = (1 + len(problem.inputs)) / 2
    cycles *= 3 if problem.title in _ELEMENTARY else 1
    return core_kernel("pointwise", settings, cycles, formulas().index(problem.title))
