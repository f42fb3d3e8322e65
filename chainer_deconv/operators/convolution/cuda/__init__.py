"""The ``cupy`` kernels, and the columns method in reserve."""

import functools
from typing import Any, cast

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import drafts
from chainer_deconv.devices.cuda import rates
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.slots import Slot
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cuda import planning
from chainer_deconv.operators.convolution.gpu.program import Option, Program
from chainer_deconv.operators.convolution.problem import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    device = cast(Gpu, problem.device)
    reserve = columns.candidate(problem)._replace(is_reserve=True)
    try:
        limits = device.limits
        if problem.dtype.itemsize == 4 and settings.tensor_core == "auto":
            limits = limits._replace(tf32_gain=rates.tf32_gain(device, settings.deterministic))
    except Refusal as refusal:
        return [reserve._replace(name=f"columns, since {refusal}")]
    own = [
        Candidate(
            each.name, functools.partial(_routine, problem, each), not each.is_promising, True
        )
        for each in planning.options(problem, settings, limits)
    ]
    return [*own, reserve]


def _routine(problem: Problem, option: Option) -> Routine:
    routine = launching(problem, option.program())
    return cast(Gpu, problem.device).on_any_arrays(routine, problem.dtype)


def launching(problem: Problem, program: Program) -> Routine:
    """For packed arrays of the problem's widest type."""
    device, sum_dtype = cast(Gpu, problem.device), problem.sum_dtype
    launches = [
        functools.partial(device.kernel(program.source, name, shared_bytes), blocks, threads)
        for name, blocks, threads, shared_bytes in program.launches
    ]
    sizes = by_value(program.sizes, f"i{program.number_bytes}")

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        pointers = [*[each.data for each in inputs], device.null, device.null][:4]
        rest = device.workspace(program.workspace_bytes), sizes, by_value(scalars[0], sum_dtype)

        def arrange() -> Any:
            memory, null = device.workspace(program.arranged_bytes), device.null
            launches[0]((null, pointers[1], null, null, null, memory, null, *rest[1:]))
            return memory

        def for_any_stream() -> Any:
            memory = drafts.at_once(arrange)
            device.current_stream().synchronize()
            return memory

        if not program.arranged_bytes:
            arranged = device.null
        elif scalars[1:] and type(inputs[1]) is not Slot and device.in_use is None:
            arranged = scalars[1].get(program.arrangement, for_any_stream)
        else:
            arranged = arrange()
        for launch in launches[bool(program.arranged_bytes) :]:
            launch((*pointers, outputs[0].data, arranged, *rest))

    return run
