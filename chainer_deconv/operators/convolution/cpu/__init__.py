"""The ``native`` kernels. Python schedules each method, in integers, and the C++ here runs it."""

import functools

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Plan, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cpu import direct, matrix, winograd
from chainer_deconv.operators.convolution.cpu.schedule import Schedule, Vectors
from chainer_deconv.operators.convolution.geometry import Role
from chainer_deconv.operators.convolution.problem import Problem

THREAD_WORKSPACE_BYTES = 32 << 20  # for all threads together


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    level = native.level(settings.simd_level)
    if not all(map(native.takes, problem.dtypes)):
        return [columns.candidate(problem)._replace(name="NumPy's columns, for this dtype")]
    task = problem.which, problem.geometry, Vectors.of(level, problem.sum_dtype.itemsize)
    schedules = [each for method in (direct, winograd, matrix) for each in method.schedules(*task)]
    return [
        Candidate(f"{each.name} on {level.name}", functools.partial(_plan, problem, level, each))
        for each in sorted(schedules, key=lambda each: each.cycles)
    ]


def _plan(problem: Problem, level: native.Level, schedule: Schedule) -> Plan:
    which, dtype, convolve = problem.which, problem.sum_dtype, native.core().convolve
    steps = tuple((axis.stride, axis.dilate, axis.pad) for axis in problem.geometry.axes)
    fixed = int(which), dtype.itemsize, steps, schedule.method, schedule.sizes, schedule.matrices
    cycles, most_threads = schedule.cycles, max(THREAD_WORKSPACE_BYTES // schedule.thread_bytes, 1)
    # The core converts the other arrays as it goes. These must be packed and of the sums' type.
    exact = {Role.COARSE, Role.FINE} if schedule.method == "matrix" else set()
    exact |= {which.result} & {Role.W}
    packed, roles, place = exact | {Role.W}, which.operands, which.result

    def prepared(role: Role, array: Array) -> Array:
        if role in packed:
            array = np.ascontiguousarray(array, dtype if role in exact else None)
        return native.aligned(array)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        (out,) = outputs
        result = np.empty(out.shape, dtype) if place in exact and out.dtype != dtype else out
        arrays = [prepared(roles[0], inputs[0]), prepared(roles[1], inputs[1])]
        arrays.insert(place, result)
        bias = native.aligned(np.ascontiguousarray(inputs[2], dtype)) if inputs[2:] else None
        threads = min(native.threads_for(cycles), most_threads)
        convolve(level.name, threads, *fixed, tuple(arrays), bias, float(scalars[0]))
        if result is not out:
            CPU.assign(out, result)

    return run
