"""The ``cupy`` kernels, and the columns method in reserve."""

import functools
from typing import Any, cast

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import drafts
from chainer_deconv.devices.cuda import rates
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.kernels import Limits
from chainer_deconv.devices.slots import Slot
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cuda import planning, tiles
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS
from chainer_deconv.operators.convolution.gpu.program import Option, Program, Task
from chainer_deconv.operators.convolution.problem import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    reserve = columns.candidate(problem)._replace(is_reserve=True)
    try:
        limits = _limits(problem, settings)
    except Refusal as refusal:
        return [reserve._replace(name=f"columns, since {refusal}")]
    own = [
        Candidate(
            each.name, functools.partial(_routine, problem, each), not each.is_promising, True
        )
        for each in planning.options(problem, settings, limits)
    ]
    return [*own, reserve]


def typical(problem: Problem, settings: Settings) -> Problem:
    """Where the rule takes a kernel of ours, it chooses once for all sizes that share that."""
    if settings.autotune or (settings.backend or problem.device.backends[0]) != "cupy":
        return problem
    try:
        task = Task.of(problem, cast(Gpu, problem.device).limits)
    except Refusal:
        return problem
    if (geometry := tiles.typical(task).geometry) == task.geometry:
        return problem
    axes = problem.geometry.axes
    geometry = geometry._replace(
        axes=(UNIT_AXIS,) * (len(axes) - len(geometry.axes)) + geometry.axes
    )
    usual = Problem(problem.which, geometry, *problem[2:])._replace(varies=True)
    return usual if len(geometry.axes) == len(axes) and _is_ours(usual, settings) else problem


@functools.lru_cache(maxsize=1024)
def _is_ours(problem: Problem, settings: Settings) -> bool:
    return any(
        each.is_promising
        for each in planning.options(problem, settings, _limits(problem, settings))
    )


def _limits(problem: Problem, settings: Settings) -> Limits:
    device = cast(Gpu, problem.device)
    if problem.dtype.itemsize != 4 or settings.tensor_core != "auto":
        return device.limits
    return device.limits._replace(tf32_gain=rates.tf32_gain(device, settings.deterministic))


def _routine(problem: Problem, option: Option) -> Routine:
    device = cast(Gpu, problem.device)

    def fitted(real: Problem) -> Routine:
        return launching(real, option.program(Task.of(real, device.limits)))

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        routine = fitted(problem.resized(inputs, outputs))
        if device.in_use is not None:
            device.in_use.append(routine)
        routine(inputs, outputs, scalars)

    return device.on_any_arrays(run if problem.varies else fitted(problem), problem.dtype)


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
