"""Put a problem in cuDNN's terms, or refuse it. Needs no GPU."""

import math
import os
from typing import NamedTuple

from chainer_deconv.backends.base import Problem, Refusal
from chainer_deconv.config import Settings
from chainer_deconv.geometry import UNIT_AXIS, Axis, Geometry, Pass, Shape

_INDEX_LIMIT = 2**31


class Layout(NamedTuple):
    geometry: Geometry  # with two or three axes
    trailing_pads: list[int]


def layout(problem: Problem, settings: Settings) -> Layout:
    if settings.backend != "cudnn":
        if not settings.use_cudnn:
            raise Refusal("chainer.config.use_cudnn is 'never'")
        if os.environ.get("CHAINER_CUDNN") == "0":
            raise Refusal("CHAINER_CUDNN is 0")
    geometry = problem.geometry
    axes = [axis for axis in geometry.axes if axis != UNIT_AXIS]
    if len(axes) > 3:
        raise Refusal(f"cuDNN takes at most 3 spatial axes, not {len(axes)}")
    sizes = [math.prod(geometry.shape(role)) for role in Pass]
    if max(sizes + [max(axis.reach, axis.stride, axis.pad) for axis in axes]) >= _INDEX_LIMIT:
        raise Refusal("cuDNN's kernels are not trusted with sizes of 2**31 and more")
    axes = [UNIT_AXIS] * (2 - len(axes)) + axes
    return Layout(geometry._replace(axes=tuple(axes)), [_trailing_pad(axis) for axis in axes])


def barred_notes(problem: Problem, settings: Settings) -> list[str]:
    """The numerical notes of the engines that must not run."""
    notes = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
    notes += ["FFT", "WINOGRAD_TILE_6x6", "WINOGRAD_TILE_13x13"]  # These lose digits too.
    # On float32, tensor cores mean TF32, and cuDNN would use them unasked.
    unasked = problem.dtype == "float32" and settings.tensor_core != "always"
    if unasked or settings.tensor_core == "never":
        notes.append("TENSOR_CORE")
    if settings.deterministic:
        notes.append("NONDETERMINISTIC")
    return notes


def packed_strides(shape: Shape) -> list[int]:
    """In items. An array's own strides will not do: those of its size-1 axes are arbitrary."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _trailing_pad(axis: Axis) -> int:
    # cuDNN derives the coarse size by a division that rounds down, so `stride` pads are right.
    least = axis.reach - axis.pad - axis.fine
    if least <= axis.pad < least + axis.stride:
        return axis.pad  # More engines take equal pads.
    if least + axis.stride <= 0:
        raise Refusal("cuDNN cannot extend the output by a whole stride or more")
    return max(least, 0)
