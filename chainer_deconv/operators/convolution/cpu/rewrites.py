"""Equal problems, for which the Winograd or the depthwise method is faster, or possible at all."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Routine, Scalars
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Pass, Role
from chainer_deconv.operators.convolution.problem import Problem
from chainer_deconv.operators.copying import assign, fill

MOST_COPIED_BYTES = 24 << 20
MOST_AXES = 6


class Rewrite(NamedTuple):
    problem: Problem
    suffix: str = ""  # of a candidate's name
    copied: int = 0  # elements of the coarse and the fine array
    filters_copied: int = 0
    adapt: Callable[[Routine], Routine] = lambda routine: routine  # to the original problem
    copy_calls: int = 0
    steps: tuple[Callable[[Problem], "Rewrite | None"], ...] = ()  # that led to it

    def then(self, inner: "Rewrite") -> "Rewrite":
        return Rewrite(
            inner.problem,
            self.suffix + inner.suffix,
            self.copied + inner.copied,
            self.filters_copied + inner.filters_copied,
            lambda routine: self.adapt(inner.adapt(routine)),
            self.copy_calls + inner.copy_calls,
            self.steps + inner.steps,
        )


def rewrites(problem: Problem) -> Iterator[Rewrite]:
    found = [Rewrite(problem)]
    for step in _flipped, _in_phases:
        found += [each.then(inner) for each in found if (inner := step(each.problem))]
    most = MOST_COPIED_BYTES // problem.sum_dtype.itemsize
    return (each for each in found[1:] if each.copied + each.filters_copied <= most)


def copy_filters(target: Array, source: Array, channels: int = 1) -> None:
    """Along an axis of channels, since the rows of a filter are short."""
    order = [*range(channels), *range(channels + 1, target.ndim), channels]
    is_better = target.shape[channels] > target.shape[-1]
    assign(*(each.transpose(order) if is_better else each for each in (target, source)))


def _flipped(problem: Problem) -> Rewrite | None:
    """Without a stride, a deconvolution is a convolution, which never adds to its results."""
    old = problem.geometry
    is_plain = all(axis.stride == 1 and axis.pad < axis.span for axis in old.axes)
    if problem.which is not Pass.DECONVOLUTION or not is_plain or old.taps == 1:
        return None
    axes = tuple(a._replace(coarse=a.fine, fine=a.coarse, pad=a.span - 1 - a.pad) for a in old.axes)
    new = old._replace(
        coarse_channels=old.fine_channels, fine_channels=old.coarse_channels, axes=axes
    )

    def adapt(routine: Routine) -> Routine:
        def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
            x, W, *bias = inputs
            source = native.aligned(W).reshape(old.groups, old.coarse_channels, -1, old.taps)
            flipped = CPU.empty(new.shape(Role.W), problem.sum_dtype)
            target = flipped.reshape(old.groups, old.fine_channels, -1, old.taps)
            copy_filters(target, source[..., ::-1].swapaxes(1, 2), channels=2)
            routine((x, flipped, *bias), outputs, scalars)

        return run

    rewritten = problem._replace(which=Pass.CONVOLUTION, geometry=new)
    return Rewrite(rewritten, ", flipped", 0, math.prod(old.shape(Role.W)), adapt, 1, (_flipped,))


def _in_phases(problem: Problem) -> Rewrite | None:
    """Pixels that are a dilation apart form a layer without one. Their phase is a new axis."""
    old, which, axes, whole = problem.geometry, problem.which, [], []
    for axis in old.axes:
        step = axis.dilate if axis.kernel > 1 else 1
        if step > 1 and (axis.stride > 1 or axis.pad % step):
            return None
        coarse, fine = ceil_div(axis.coarse, step), ceil_div(axis.fine, step)
        axes += [Axis(coarse, fine, axis.kernel, axis.stride, 1, axis.pad // step)]
        axes += [UNIT_AXIS._replace(coarse=step, fine=step)] * (step > 1)
        whole.append(axis._replace(coarse=coarse * step, fine=fine * step))
    if not len(old.axes) < len(axes) <= MOST_AXES:
        return None
    new, padded = old._replace(axes=tuple(axes)), old._replace(axes=tuple(whole))

    def adapt(routine: Routine) -> Routine:
        def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
            (out,), shape = outputs, padded.shape(which.result)
            operands = [
                _padded(array, padded.shape(role)).reshape(new.shape(role))
                for array, role in zip(inputs, which.operands, strict=False)
            ]
            result = out if out.shape == shape else CPU.empty(shape, out.dtype)
            others = [_padded(each, shape) for each in inputs[3:]]
            routine(
                (*operands, *inputs[2:3], *others),
                (result.reshape(new.shape(which.result)),),
                scalars,
            )
            if result is not out:
                assign(out, result[tuple(map(slice, out.shape))])

        return run

    copied = [padded.shape(role) for role in Role if padded.shape(role) != old.shape(role)]
    rewritten = problem._replace(geometry=new)
    return Rewrite(
        rewritten, ", in phases", sum(map(math.prod, copied)), 0, adapt, 2, (_in_phases,)
    )


def _padded(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    whole = CPU.empty(shape, array.dtype)
    fill(whole, 0.0)
    assign(whole[tuple(map(slice, array.shape))], native.aligned(array))
    return whole
