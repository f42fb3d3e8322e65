"""The ``opencl`` kernels, for arrays on an OpenCL device or on the host."""

import functools

import numpy as np

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.opencl.device import Queue, serving
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution.gpu.program import Program
from chainer_deconv.operators.convolution.opencl import planning
from chainer_deconv.operators.convolution.problem import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    device = serving(problem.device, settings)
    device.check_dtype(problem.dtype)
    if device is problem.device and not all(dtype.isnative for dtype in problem.dtypes):
        raise Refusal("arrays on an OpenCL device must have the host's byte order")
    return [
        Candidate(
            f"{program.name} on {device.hardware.name}",
            functools.partial(_routine, problem, device, program),
        )
        for program in planning.programs(problem, device.limits)
    ]


def _routine(problem: Problem, device: Queue, program: Program) -> Routine:
    launchers = [device.launcher(program.source, launch) for launch in program.launches]
    sizes = np.array(program.sizes, f"i{program.number_bytes}")
    dtype, as_sum, is_here = problem.dtype, problem.sum_dtype.type, device is problem.device

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        (out,) = outputs
        with device.running():
            result = out if is_here and out.dtype == dtype else device.empty(out.shape, dtype, out)
            inputs = [device.packed(each, dtype) for each in inputs]
            buffers = [*(each.data for each in inputs), None, None][:4]
            memory = [
                device.workspace(each, out)
                for each in (program.arranged_bytes, program.workspace_bytes)
            ]
            events = [event for each in inputs for event in each.events]
            for launch in launchers:
                events = [
                    launch((*buffers, result.data, *memory, sizes, as_sum(scalars[0])), events)
                ]
            result.add_event(events[0])
            if result is not out:
                device.assign(out, result)

    return run
