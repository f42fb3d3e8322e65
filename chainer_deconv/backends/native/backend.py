"""Offer the methods of the C++ core as candidates, and hand it arrays."""

import functools
import importlib
import os
from typing import TYPE_CHECKING

import numpy as np

from chainer_deconv import config
from chainer_deconv.arguments import ArgumentError
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Plan, Problem
from chainer_deconv.backends.halves import assign
from chainer_deconv.backends.native import direct, matrix, winograd
from chainer_deconv.backends.native.blocking import Blueprint, Vectors
from chainer_deconv.geometry import Pass

if TYPE_CHECKING:
    from chainer_deconv.backends.native import _core
else:
    try:
        _core = importlib.import_module(f"{__package__}._core")
    except ModuleNotFoundError:
        raise ImportError("its C++ core was not compiled at install time") from None

CYCLES_PER_THREAD = 150_000  # Less work than this is done before another thread would wake.
MOST_THREADS = 64
THREAD_SCRATCH_BYTES = 32 << 20  # for all threads together

LEVELS = {name: (vector_bytes, panel) for name, vector_bytes, panel in _core.levels()}


def describe() -> str:
    return f"{_level(config.simd_level())} (of {', '.join(LEVELS)}), {allowed_threads()} threads"


def allowed_threads() -> int:
    # OpenMP allows a list, for nested regions.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min((int(asked) if asked.isdecimal() else 0) or config.allowed_cores(), MOST_THREADS)


def candidates(problem: Problem, settings: config.Settings) -> list[Candidate]:
    level, item_bytes = _level(settings.simd_level), problem.sum_dtype.itemsize
    if not all(map(_is_native, problem.dtypes)):
        return [columns.candidate(problem)._replace(name="NumPy's columns, for this dtype")]
    vector_bytes, panel = LEVELS[level]
    lanes = vector_bytes // item_bytes
    task = problem.which, problem.geometry, Vectors(item_bytes, lanes, panel * lanes)
    blueprints = [
        each for method in (direct, winograd, matrix) for each in method.blueprints(*task)
    ]
    return [
        Candidate(f"{each.name} on {level}", functools.partial(_plan, problem, level, each))
        for each in sorted(blueprints, key=lambda each: each.cycles)
    ]


def sum_channels(array: Array, out: Array) -> None:
    if not _is_native(array.dtype):
        return columns.sum_channels(array, out)
    # A view, unless the cells are unevenly spaced.
    rows, sums = _aligned(array).reshape(*array.shape[:2], -1), np.empty(len(out))
    _core.sum_channels(_level(config.simd_level()), _threads(array.size / 2), rows, sums)
    out[...] = sums


def _plan(problem: Problem, level: str, blueprint: Blueprint) -> Plan:
    which, dtype = problem.which, problem.sum_dtype
    steps = tuple(
        step for axis in problem.geometry.axes for step in (axis.stride, axis.dilate, axis.pad)
    )
    fixed = int(which), dtype.itemsize, steps, blueprint.method, blueprint.plan
    most_threads = max(THREAD_SCRATCH_BYTES // blueprint.thread_bytes, 1)
    # The core converts the other arrays as it goes. These must be packed and of the sums' type.
    exact = set(Pass.FILTER_GRADIENT.operands if blueprint.method == "matrix" else ())
    exact |= {which} & {Pass.FILTER_GRADIENT}
    packed, roles = exact | {Pass.FILTER_GRADIENT}, which.operands

    def prepared(role: Pass, array: Array) -> Array:
        if role in packed:
            array = np.ascontiguousarray(array, dtype if role in exact else None)
        return _aligned(array)

    def run(first: Array, second: Array, bias: Array | None, out: Array) -> None:
        result = np.empty(out.shape, dtype) if which in exact and out.dtype != dtype else out
        given = [prepared(roles[0], first), prepared(roles[1], second)]
        given.insert(which, result)
        bias = None if bias is None else _aligned(np.ascontiguousarray(bias, dtype))
        threads = min(_threads(blueprint.cycles), most_threads)
        _core.run(level, threads, *fixed, given[0], given[1], given[2], bias, problem.slope)
        if result is not out:
            assign(out, result)

    return run


def _threads(cycles: float) -> int:
    useful = int(cycles / CYCLES_PER_THREAD)
    return min(useful, allowed_threads()) if useful > 1 else 1


def _level(asked: str | None) -> str:
    if asked is not None and asked not in LEVELS:
        raise ArgumentError(
            f"{config.SIMD_VARIABLE}={asked!r}: this processor has {', '.join(LEVELS)}"
        )
    return asked or next(iter(LEVELS))


def _is_native(dtype: Dtype) -> bool:
    return dtype.char in "efd" and dtype.byteorder == "="


def _aligned(array: Array) -> Array:
    return array if array.flags.aligned else array.copy()
