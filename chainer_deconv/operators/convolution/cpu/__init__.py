"""The ``native`` kernels. Python schedules each method, in integers, and the C++ here runs it."""

import functools
import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Plan, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cpu import depthwise, direct, gemm, winograd
from chainer_deconv.operators.convolution.cpu.normalized import Normalized, normalized
from chainer_deconv.operators.convolution.cpu.rewrites import Rewrite, copy_filters, rewrites
from chainer_deconv.operators.convolution.cpu.schedule import Schedule, Vectors
from chainer_deconv.operators.convolution.geometry import Pass, Role
from chainer_deconv.operators.convolution.problem import Problem
from chainer_deconv.operators.copying import assign

WORKSPACE_BYTES = 60 << 20  # Fewer threads run if they would need more.
MOST_COPIED_BYTES = 4 << 20  # of an array whose strides do not let its axes merge
COPY_PASSES = 3  # A padded copy is zeroed, read and written.

_METHODS = direct, winograd, gemm, depthwise


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    level = native.level(settings.simd_level)
    if not all(map(native.takes, problem.dtypes)):
        return [columns.candidate(problem)._replace(name="NumPy's columns, for this dtype")]
    return [
        Candidate(f"{each.schedule.name} on {level.name}", functools.partial(each.build, level))
        for each in options(problem, level)
    ]


class Option(NamedTuple):
    rewrite: Rewrite
    layer: Normalized
    schedule: Schedule

    def build(self, level: native.Level) -> Plan:
        return self.rewrite.adapt(_plan(self.rewrite.problem, level, self.layer, self.schedule))


def options(problem: Problem, level: native.Level, may_merge: bool = True) -> list[Option]:
    """The likely fastest first. Leaving out idle taps takes a copy of W, which may not pay."""
    layer, plain = normalized(problem.geometry, may_merge), Rewrite(problem)
    forms: list[tuple[Rewrite, Normalized, tuple[ModuleType, ...]]] = [(plain, layer, _METHODS)]
    if layer.taps:
        whole = normalized(problem.geometry, may_merge, may_crop=False)
        forms.append((plain._replace(suffix=", with idle taps"), whole, _METHODS))
    for rewrite in rewrites(problem):
        forms.append((rewrite, normalized(rewrite.problem.geometry, may_merge), _METHODS[1:2]))
    found, item = [], problem.sum_dtype.itemsize
    for rewrite, layer, methods in forms:
        sizes = [math.prod(layer.geometry.shape(role)) for role in Role]
        cropped = rewrite.filters_copied + (sizes[Role.W] if layer.taps else 0)
        terms = {"array": sum(sizes) + COPY_PASSES * rewrite.copied, "cropped": cropped}
        terms["copy_call"] = rewrite.copy_calls + bool(layer.taps)
        task = rewrite.problem.which, layer.geometry, Vectors.of(level, item)
        for each in (each for method in methods for each in method.schedules(*task)):
            schedule = each._replace(
                name=each.name + rewrite.suffix,
                terms=each.terms | terms,
                shared_bytes=each.shared_bytes + rewrite.copied * item,
            )
            found.append(Option(rewrite, layer, schedule))
    return sorted(found, key=lambda option: option.schedule.rank)


def _plan(problem: Problem, level: native.Level, layer: Normalized, schedule: Schedule) -> Plan:
    which, dtype, convolve = problem.which, problem.sum_dtype, native.core().convolve
    steps = tuple((axis.stride, axis.dilate, axis.pad) for axis in layer.geometry.axes)
    fixed, sizes = (
        (int(which), dtype.itemsize, steps, schedule.method),
        functools.cache(schedule.sizes),
    )
    cycles, most_threads = (
        schedule.cycles,
        max((WORKSPACE_BYTES - schedule.shared_bytes) // schedule.thread_bytes, 1),
    )
    shapes = [layer.geometry.shape(role) for role in Role]
    repeats = layer.geometry.fine_channels // problem.geometry.fine_channels
    repeats = repeats if which is Pass.DECONVOLUTION else 1
    taps, place = (..., *layer.taps) if layer.taps else None, which.result

    @functools.cache
    def unmerged() -> Plan:
        return options(problem, level, may_merge=False)[0].build(level)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        arrays = [native.aligned(inputs[0]), native.aligned(inputs[1])]
        if layer.has_merged and not all(map(_may_reshape, arrays)):
            return unmerged()(inputs, outputs, scalars)
        out = result = outputs[0]
        if place is not Role.W and taps:
            W = arrays[1][taps]
            copy_filters(cropped := CPU.empty(W.shape, W.dtype), W)
            arrays[1] = cropped
        elif place is not Role.W:
            arrays[1] = np.ascontiguousarray(arrays[1])
        elif taps or out.dtype != dtype:  # The core converts the other arrays as it goes.
            result = CPU.empty(out[taps].shape if taps else out.shape, dtype)
        arrays.insert(place, result)
        bias = native.aligned(np.ascontiguousarray(inputs[2], dtype)) if inputs[2:] else None
        bias = bias.repeat(repeats) if repeats > 1 and bias is not None else bias
        threads = min(native.threads_for(cycles), most_threads)
        shaped = tuple(map(np.ndarray.reshape, arrays, shapes))
        convolve(
            level.name,
            threads,
            *fixed,
            sizes(threads),
            schedule.reals,
            shaped,
            bias,
            float(scalars[0]),
        )
        if result is not out and taps:
            assign(out, np.zeros((), out.dtype))
            copy_filters(out[taps], result)
        elif result is not out:
            assign(out, result)

    return run


def _may_reshape(array: Array) -> bool:
    return bool(array.flags.c_contiguous or array.nbytes <= MOST_COPIED_BYTES)
