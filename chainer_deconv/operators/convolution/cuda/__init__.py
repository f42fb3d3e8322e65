"""The ``cupy`` kernels, and the columns method in reserve."""

import functools
from typing import cast

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cuda import planning
from chainer_deconv.operators.convolution.gpu.program import Program
from chainer_deconv.operators.convolution.problem import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    reserve = columns.candidate(problem)._replace(is_reserve=True)
    try:
        limits = cast(Gpu, problem.device).limits
    except Refusal as refusal:
        return [reserve._replace(name=f"columns, since {refusal}")]
    own = [
        Candidate(
            each.name, functools.partial(_routine, problem, each), not each.is_promising, True
        )
        for each in planning.programs(problem, settings, limits)
    ]
    return [*own, reserve]


def _routine(problem: Problem, program: Program) -> Routine:
    return cast(Gpu, problem.device).on_any_arrays(launching(problem, program), problem.dtype)


def launching(problem: Problem, program: Program) -> Routine:
    """For packed arrays of the problem's widest type."""
    device, sum_dtype = cast(Gpu, problem.device), problem.sum_dtype
    launches = [
        (device.kernel(program.source, name, shared_bytes), blocks, threads)
        for name, blocks, threads, shared_bytes in program.launches
    ]
    sizes = by_value(program.sizes, f"i{program.number_bytes}")

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        bias = inputs[2].data if inputs[2:] else device.null
        workspace, slope = (
            device.workspace(program.workspace_bytes),
            by_value(scalars[0], sum_dtype),
        )
        arguments = inputs[0].data, inputs[1].data, bias, outputs[0].data, workspace, sizes, slope
        for kernel, blocks, threads in launches:
            kernel(blocks, threads, arguments)

    return run
