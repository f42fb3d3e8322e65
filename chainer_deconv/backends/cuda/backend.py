"""Our own kernels, and the columns method, as candidates."""

import functools

import cupy
import numpy as np

from chainer_deconv.arrays import Array
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Plan, Problem
from chainer_deconv.backends.cuda import planning
from chainer_deconv.backends.gpu import bias, runtime
from chainer_deconv.backends.portable.launches import Limits, Recipe
from chainer_deconv.config import Settings

sum_channels = bias.sum_channels


def describe() -> str:
    return f"CuPy {cupy.__version__}; {runtime.describe_devices()}"


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    own = [
        Candidate(recipe.name, functools.partial(_plan, problem, recipe), not recipe.is_promising)
        for recipe in planning.recipes(problem, settings, limits_of(problem.device))
    ]
    return [*own, columns.candidate(problem)._replace(is_reserve=True)]


@functools.cache
def limits_of(device: int) -> Limits:
    facts = cupy.cuda.runtime.getDeviceProperties(device)
    return Limits(
        10 * facts["major"] + facts["minor"],
        facts["multiProcessorCount"],
        facts["sharedMemPerBlockOptin"],
        facts["sharedMemPerMultiprocessor"],
    )


def _plan(problem: Problem, recipe: Recipe) -> Plan:
    launches = [
        (runtime.kernel(recipe.source, name, problem.device, shared), (blocks,), (threads,), shared)
        for name, blocks, threads, shared in recipe.launches
    ]
    sizes = runtime.by_value(np.array(recipe.sizes, f"i{recipe.number_bytes}"))
    slope = runtime.by_value(np.array(problem.slope, problem.sum_dtype))
    scratch_bytes, null = recipe.scratch_bytes, runtime.NULL

    def run(first: Array, second: Array, b: Array | None, out: Array) -> None:
        scratch = cupy.cuda.alloc(scratch_bytes) if scratch_bytes else null
        offsets = null if b is None else b.data
        arguments = first.data, second.data, offsets, out.data, scratch, sizes, slope
        for kernel, grid, block, shared in launches:
            kernel(grid, block, arguments, shared)

    return runtime.on_any_arrays(problem, run)
