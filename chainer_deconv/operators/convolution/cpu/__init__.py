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
from chainer_deconv.devices.slots import broadcast_to
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.cpu import (
    depthwise,
    direct,
    gemm,
    loops,
    panels,
    winograd,
)
from chainer_deconv.operators.convolution.cpu.normalized import Normalized, normalized
from chainer_deconv.operators.convolution.cpu.rewrites import Rewrite, copy_filters, rewrites
from chainer_deconv.operators.convolution.cpu.schedule import WORKSPACE_BYTES, Schedule, Vectors
from chainer_deconv.operators.convolution.geometry import ROLES, Role
from chainer_deconv.operators.convolution.problem import Problem
from chainer_deconv.operators.copying import assign, fill
from chainer_deconv.operators.pointwise import formulas

MOST_COPIED_BYTES = 4 << 20  # of an array whose strides do not let its axes merge
GUARD_BYTES = 256 * 8  # that guard.hpp keeps for each size
COPY_PASSES = 2  # A padded copy is read and written.

_METHODS = direct, winograd, gemm, depthwise, loops, panels
_REWRITTEN = winograd, depthwise


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    level = native.level(settings.simd_level)
    if not all(map(native.takes, problem.dtypes)):
        return [columns.candidate(problem)._replace(name="NumPy's columns, for this dtype")]
    typical = problem.typical()
    return [
        Candidate(name, functools.partial(_for_near_sizes, place, typical, level), False, True)
        for place, name in enumerate(_ranked(typical, level).names)
    ]


class Option(NamedTuple):
    rewrite: Rewrite
    layer: Normalized
    schedule: Schedule
    may_crop: bool = True

    def build(self, level: native.Level) -> Routine:
        return self.rewrite.adapt(_routine(self.rewrite.problem, level, self.layer, self.schedule))


class Ranking(NamedTuple):
    """Only the best option is kept. All would soon make Python collect its whole heap."""

    names: tuple[str, ...]
    best: Option


@functools.lru_cache(maxsize=4096)
def _ranked(problem: Problem, level: native.Level, may_merge: bool = True) -> Ranking:
    found = options(problem, level, may_merge)
    names = tuple([f"{each.schedule.name} on {level.name}" for each in found])
    return Ranking(names, found[0]._replace(schedule=found[0].schedule.settled()))


def _for_near_sizes(place: int, typical: Problem, level: native.Level) -> Routine:
    """The typical problem's schedule serves any with the same axes. The core trims its boxes."""
    option = options(typical, level)[place] if place else _ranked(typical, level).best
    is_direct = option.layer.geometry == typical.geometry and not (
        option.rewrite.steps or option.layer.taps
    )
    if is_direct:
        return _routine(typical, level, option.layer, option.schedule, reshapes=False)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        _fitted(option, typical.resized(inputs, outputs), level)(inputs, outputs, scalars)

    return run


def _fitted(option: Option, problem: Problem, level: native.Level) -> Routine:
    rewrite = Rewrite(problem)
    for step in option.rewrite.steps:
        rewrite = rewrite.then(step(rewrite.problem) or Rewrite(problem))
    layer = normalized(rewrite.problem.geometry, True, option.may_crop)
    if _form(layer) == _form(option.layer):
        return rewrite.adapt(_routine(rewrite.problem, level, layer, option.schedule))
    return _ranked(problem, level).best.build(level)


def _form(layer: Normalized) -> object:
    return layer.geometry[1:4], [axis[2:5] for axis in layer.geometry.axes]


def options(problem: Problem, level: native.Level, may_merge: bool = True) -> list[Option]:
    """The likely fastest first. Leaving out idle taps takes a copy of W, which may not pay."""
    layer, plain = normalized(problem.geometry, may_merge), Rewrite(problem)
    forms: list[tuple[Rewrite, Normalized, tuple[ModuleType, ...]]] = [(plain, layer, _METHODS)]
    if layer.taps:
        whole = normalized(problem.geometry, may_merge, may_crop=False)
        forms.append((plain._replace(suffix=", with idle taps"), whole, _METHODS))
    for rewrite in rewrites(problem):
        forms.append((rewrite, normalized(rewrite.problem.geometry, may_merge), _REWRITTEN))
    found, item = [], problem.sum_dtype.itemsize
    for rewrite, layer, methods in forms:
        sizes = [math.prod(layer.geometry.shape(role)) for role in Role]
        cropped = rewrite.filters_copied + (sizes[Role.W] if layer.taps else 0)
        terms = {"array": sum(sizes) + COPY_PASSES * rewrite.copied, "cropped": cropped}
        terms["copy_call"] = rewrite.copy_calls + bool(layer.taps)
        terms["waiting"] = (
            sizes[Role.W] * problem.is_constant
        )  # A model's weights come from memory.
        vectors = Vectors.of(level, item, problem.is_constant)
        vectors = vectors._replace(room=vectors.room - rewrite.copied * item)
        task = rewrite.problem.which, layer.geometry, vectors
        is_mixed = any(each.itemsize != item for each in problem.dtypes)
        methods = tuple(each for each in methods if each is not loops or not is_mixed)
        for each in (each for method in methods for each in method.schedules(*task)):
            schedule = each._replace(
                name=each.name + rewrite.suffix,
                terms=terms | each.terms,
                shared_bytes=each.shared_bytes + rewrite.copied * item,
            )
            found.append(Option(rewrite, layer, schedule, "idle" not in rewrite.suffix))
    return sorted(found, key=lambda option: option.schedule.rank)


def _routine(
    problem: Problem,
    level: native.Level,
    layer: Normalized,
    schedule: Schedule,
    reshapes: bool = True,
) -> Routine:
    which, dtype, geometry = problem.which, problem.sum_dtype, layer.geometry
    fixed = int(which), dtype.itemsize, tuple([axis[3:] for axis in geometry.axes]), schedule.method
    most_threads = (WORKSPACE_BYTES - schedule.shared_bytes) // schedule.thread_bytes
    most_threads = max(most_threads, schedule.shrunk_threads, 1)
    shapes, place = [*map(geometry.shape, ROLES)], which.result
    taps = (..., *layer.taps) if layer.taps else None
    formula = None if problem.formula == "copy" else formulas().index(problem.formula)

    def bias_of(b: Array) -> Array:
        """Where taps act as channels, each needs its own."""
        repeats = shapes[place][1] // len(b)
        if repeats > 1:
            b = broadcast_to(b[:, None], (len(b), repeats))
        return CPU.packed(b, dtype).reshape(shapes[place][1:2])

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        arrays = [native.aligned(inputs[0]), native.aligned(inputs[1])]
        if layer.has_merged and not all(map(_may_reshape, arrays)):
            return _ranked(problem, level, False).best.build(level)(inputs, outputs, scalars)
        out = result = outputs[0]
        if place is not Role.W and taps:
            W = arrays[1][taps]
            copy_filters(cropped := CPU.empty(W.shape, W.dtype), W)
            arrays[1] = cropped
        elif place is not Role.W:
            arrays[1] = CPU.packed(arrays[1])
        elif taps or out.dtype != dtype:  # The core converts the other arrays as it goes.
            result = CPU.empty(out[taps].shape if taps else out.shape, dtype)
        arrays.insert(place, result)
        bias = bias_of(inputs[2]) if inputs[2:] else None
        threads = min(native.threads_for(schedule.cycles), most_threads)
        shaped = tuple(
            [a.reshape(s) for a, s in zip(arrays, shapes, strict=True)] if reshapes else arrays
        )
        cut = schedule.sizes(threads), schedule.reals
        kept: tuple[Array, ...] = ()
        if schedule.kept and scalars[1:]:
            # All that the order of W's numbers follows. Winograd's strips are its third tuple.
            layout = (
                *fixed,
                repr(taps),
                shapes[Role.W],
                level.name,
                cut[0][2:] and (cut[0][0], cut[0][2][:3]),
            )
            zeros = functools.partial(_zeros, schedule.kept * dtype.itemsize)
            kept = scalars[1].get(layout, zeros), _zeros(GUARD_BYTES)
        other = CPU.packed(inputs[3], out.dtype) if inputs[3:] else None
        number = float(scalars[0])
        slopes = {"add": 1.0, "add_rectified": number, "leaky_relu": number, "relu": 0.0}
        epilogue = formula, number, slopes.get(problem.formula), other
        native.launch("convolve", level.name, threads, *fixed, *cut, shaped, bias, *epilogue, kept)
        if result is not out and taps:
            fill(out, 0.0)
            copy_filters(out[taps], result)
        elif result is not out:
            assign(out, result)

    return run


def _zeros(size: int) -> Array:
    """For kept.hpp."""
    whole = np.zeros(size // 8 + 32)
    return whole[-whole.ctypes.data % 64 // 8 :]


def _may_reshape(array: Array) -> bool:
    return bool(array.flags.c_contiguous or array.nbytes <= MOST_COPIED_BYTES)
