"""Sums over the whole input. Each level of them takes a pass over the tiles."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.operations.base import Box
from chainer_deconv.operations.elements import Normalization, Pointwise, Reduction
from chainer_deconv.operations.moves import Reshape
from chainer_deconv.tracing import parts
from chainer_deconv.tracing.foreign import Foreign
from chainer_deconv.tracing.parts import Scales
from chainer_deconv.tracing.trace import Step, Trace, Untraceable, Value

_WIDE = np.dtype("f8")


class NotLocal(Untraceable):
    """No halo would make tiles agree with the whole."""


class Cut(NamedTuple):
    """A trace that takes its sums as further inputs."""

    trace: Trace
    levels: list[list[Step]]  # the reductions of each pass
    scales: dict[Value, Scales]


def cut(trace: Trace, axes: Sequence[int]) -> Cut:
    """Along those of the input's axes that it allows."""
    (x,) = trace.inputs
    scales = {x: {axis: (axis, Fraction(1)) for axis in axes}}
    depths, levels, steps = dict[Value, int](), list[list[Step]](), []
    waiting = trace.steps[::-1]
    while waiting:
        step = waiting.pop()
        operation, lost = step.operation, parts.follow(step, scales)
        depth = max(depths.get(each, 0) for each in step.inputs)
        if lost and isinstance(operation, Normalization):
            waiting += reversed(_spelled_out(step, operation))
            continue
        if lost and isinstance(operation, Reduction):
            levels += [[]] * (depth == len(levels))
            levels[depth] = [*levels[depth], step]
            depth += 1
        elif (
            lost
            and isinstance(operation, Reshape)
            and (rest := [each for each in axes if each not in lost])
        ):
            return cut(trace, rest)  # Whole rows can still be tiles.
        elif lost or getattr(operation, "is_random", False):
            if step.origin.label in ("GetItem", "Tile") and isinstance(operation, Foreign):
                raise Untraceable("there is no rule for it", step.origin)
            raise NotLocal(_reason(step), step.origin)
        else:
            steps.append(step)
        depths |= dict.fromkeys(step.outputs, depth)
    sums = [value for level in levels for step in level for value in step.outputs]
    return Cut(Trace([x, *sums], steps, trace.outputs, trace.structure), levels, scales)


def of_a_tile(step: Step) -> Reduction:
    operation = step.operation
    assert isinstance(operation, Reduction)
    if operation.kind in ("max", "min"):
        return operation
    return Reduction("mean" if operation.kind == "sum" else operation.kind, operation.axes, _WIDE)


class Total:
    """Of one reduction, on the host. It takes in one tile after another."""

    def __init__(self, step: Step) -> None:
        assert isinstance(step.operation, Reduction)
        self.operation, shape = step.operation, step.outputs[0].shape
        self.counts, self.values, self.squares = (np.zeros(shape) for _ in range(3))

    def add(self, box: Box, found: Iterable[Array]) -> None:
        (value, *variance), axes = found, self.operation.axes
        at = tuple(
            [slice(None) if axis in axes else each for axis, each in enumerate(parts.slices(box))]
        )
        count, before = math.prod(len(box[axis]) for axis in axes), self.counts[at].copy()
        self.counts[at] += count
        if self.operation.kind in ("max", "min"):
            pick = np.maximum if self.operation.kind == "max" else np.minimum
            self.values[at] = np.where(before, pick(self.values[at], value), value)
            return
        with np.errstate(all="ignore"):
            if variance:  # Around each tile's own mean, so that a large mean costs no digits.
                gap = value - self.values[at] / np.maximum(before, 1)
                self.squares[at] += count * (variance[0] + gap**2 * before / self.counts[at])
            self.values[at] += count * value

    def results(self) -> list[Array]:
        kind = self.operation.kind
        found = [self.values, self.squares][: 1 + (kind == "moments")]
        return [
            (each / self.counts if kind in ("mean", "moments") else each).astype(
                self.operation.dtype
            )
            for each in found
        ]


def _spelled_out(step: Step, operation: Normalization) -> list[Step]:
    (x, gamma, beta), trace, wide = step.inputs, Trace(), sum_dtype(step.inputs[0].dtype)

    def add(operation: Pointwise | Reshape, *inputs: Value) -> Value:
        return trace.add(operation, inputs, step.origin)[0]

    def reshaped(value: Value, *shape: int) -> Value:
        return add(Reshape.between(value.shape, shape), value)

    groups, pixels = operation.groups or x.shape[1], x.shape[2:]
    units = reshaped(x, x.shape[0], groups, x.shape[1] // groups, *pixels)
    axes = (*[0] * (not operation.groups), *range(2, len(units.shape)))
    mean, variance = trace.add(Reduction("moments", axes, wide), [units], step.origin)
    scale = add(Pointwise("inverse_deviation", wide, operation.eps), variance)
    standard = add(
        Pointwise("multiply", wide), add(Pointwise("subtract", wide), units, mean), scale
    )
    columns = [reshaped(each, x.shape[1], *[1] * len(pixels)) for each in (gamma, beta)]
    add(Pointwise("multiply_add", x.dtype), reshaped(standard, *x.shape), *columns)
    return [*trace.steps[:-1], trace.steps[-1]._replace(outputs=step.outputs)]


def _reason(step: Step) -> str:
    operation = step.operation
    if isinstance(operation, Reshape):
        return "it flattens the tiled axes"
    if getattr(operation, "is_random", False):
        return "tiles that overlap would draw different numbers for one pixel"
    if type(operation) is Foreign and "whole input" in operation.reason:
        return operation.reason
    return "it works along a whole tiled axis"
