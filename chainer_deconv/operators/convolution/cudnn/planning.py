"""Put a problem in cuDNN's terms, or refuse it. Needs no GPU."""

import math
import os
from typing import NamedTuple

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.kernels import Launch
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Geometry, Pass, Role
from chainer_deconv.operators.convolution.gpu.program import Program, Task
from chainer_deconv.operators.convolution.problem import Problem

_INDEX_LIMIT = 2**31
_GROUP_TILE = 32  # channels


class Layout(NamedTuple):
    """cuDNN accepts unequal pads, but some engines then give wrong results. So it gets equal ones,
    around a fine array that has been given margins of zeros where needed."""

    geometry: Geometry  # with two or three axes, and the margins
    inside: tuple[slice, ...]  # the pixels of the real fine array

    @property
    def has_margins(self) -> bool:
        return self.inside != tuple(slice(0, size) for size in self.geometry.fine_size)


def layout(problem: Problem, settings: Settings) -> Layout:
    if problem.varies:
        raise Refusal("it plans for one size, and this layer's own kernels serve many")
    if settings.backend != "cudnn":
        if not settings.use_cudnn:
            raise Refusal("chainer.config.use_cudnn is 'never'")
        if os.environ.get("CHAINER_CUDNN") == "0":
            raise Refusal("CHAINER_CUDNN is 0")
    geometry = problem.geometry
    axes = [axis for axis in geometry.axes if axis != UNIT_AXIS]
    if len(axes) > 3:
        raise Refusal(f"cuDNN takes at most 3 spatial axes, not {len(axes)}")
    axes = [UNIT_AXIS] * (2 - len(axes)) + axes
    equal = [_with_equal_pads(axis) for axis in axes]
    geometry = geometry._replace(axes=tuple(equal))
    sizes = [math.prod(geometry.shape(role)) for role in Role]
    if max(sizes + [max(axis.reach, axis.stride, axis.pad) for axis in axes]) >= _INDEX_LIMIT:
        raise Refusal("cuDNN's kernels are not trusted with sizes of 2**31 and more")
    margins = [old.pad - new.pad for old, new in zip(axes, equal, strict=True)]
    inside = (slice(first, first + axis.fine) for first, axis in zip(margins, axes, strict=True))
    return Layout(geometry, tuple(inside))


def barred_notes(problem: Problem, settings: Settings) -> list[str]:
    """The numerical notes of the engines that must not run."""
    notes = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
    notes += ["FFT", "WINOGRAD"]  # These mix the windows of a tile.
    # On float32, tensor cores mean TF32, and cuDNN would use them unasked.
    unasked = problem.dtype == "float32" and settings.tensor_core != "always"
    # To fill their tiles, these engines mix small groups, and a NaN would cross between them.
    _, groups, *channels, _ = problem.geometry
    mixing = groups > 1 and math.gcd(*channels) % _GROUP_TILE != 0
    if unasked or mixing or settings.tensor_core == "never":
        notes.append("TENSOR_CORE")
    if settings.deterministic:
        notes.append("NONDETERMINISTIC")
    return notes


def may_spread_nan(problem: Problem, settings: Settings) -> bool:
    """To fill their tiles, engines add pixels of zero, or on tensor cores join phases and
    groups."""
    is_strided = any(axis.stride > 1 for axis in problem.geometry.axes)
    joins = problem.geometry.groups > 1 or (is_strided and problem.which is Pass.DECONVOLUTION)
    is_allowed = "TENSOR_CORE" not in barred_notes(problem, settings)
    return (joins and is_allowed) or problem.which is Pass.FILTER_GRADIENT


def epilogue(task: Task, mends: bool) -> Program:
    shape, threads = task.geometry.shape(task.which.result), task.block_threads
    if task.which is Pass.FILTER_GRADIENT:
        source = task.source(["gpu/partial_sums.h", "cudnn/mend.cu"])
        launch = Launch("mend", ceil_div(task.weights, threads), threads)
        return Program("mend", source, (launch,), task.sizes([1] * len(task.axes)), 0)
    width = packets.width(task.item_bytes, length := math.prod(shape[2:]))
    constants = {
        "WIDTH": width,
        "IN_FLIGHT": packets.IN_FLIGHT,
        "MENDS": mends,
        "HAS_FORMULA": task.formula != "copy",
    }
    source = task.source(["gpu/window.h", "cudnn/epilogue.cu"], **constants)
    count = math.prod(shape) // width
    launch = Launch("epilogue", ceil_div(count, threads * packets.IN_FLIGHT), threads)
    sizes = task.sizes([length // width] * len(task.axes), count)
    return Program("epilogue", source, (launch,), sizes, 0)


def _with_equal_pads(axis: Axis) -> Axis:
    # cuDNN derives the coarse size by a division that rounds down, so `stride` trailing pads fit.
    least = axis.reach - axis.pad - axis.fine
    most = least + axis.stride - 1
    if most < 0:
        raise Refusal("cuDNN cannot extend the output by a whole stride or more")
    pad = min(axis.pad, most)
    return axis._replace(pad=pad, fine=axis.fine + (axis.pad - pad) + max(least - pad, 0))
