"""The trace that computes a part of another's results. Tiles and chunks are such parts."""

import collections
from collections.abc import Iterable, Sequence
from fractions import Fraction

from chainer_deconv.core.integers import Shape
from chainer_deconv.operations.base import Box
from chainer_deconv.operations.moves import Crop
from chainer_deconv.tracing.trace import Origin, Step, Trace, Value

# By axis: the axis that it follows, and its pixels for each of those.
Scales = dict[int, tuple[int, Fraction]]


def whole(value: Value) -> Box:
    return tuple(map(range, value.shape))


def hull(boxes: Iterable[Box]) -> Box:
    return tuple(
        [
            range(min(r.start for r in each), max(r.stop for r in each))
            for each in zip(*boxes, strict=True)
        ]
    )


def slices(box: Box) -> tuple[slice, ...]:
    return tuple([slice(each.start, each.stop) for each in box])


def follow(step: Step, scales: dict[Value, Scales]) -> list[int]:
    """Note which axes of its outputs follow the input's. Gives those that it needs whole."""
    found, lost = Scales(), []
    for x, windows in zip(
        step.inputs, step.operation.windows(step.inputs, step.outputs[0].shape), strict=True
    ):
        for axis, (source, scale) in scales.get(x, {}).items():
            if window := windows.get(axis):
                found.setdefault(window.axis, (source, scale * window.scale))
            elif x.shape[axis] > 1:
                lost.append(source)
    scales |= dict.fromkeys(step.outputs, found)
    return lost


class Builder:
    """It holds a part of each of the original trace's values."""

    def __init__(self) -> None:
        self.trace, self.held = Trace(), dict[Value, tuple[Value, Box]]()

    def take(self, value: Value, box: Box) -> None:
        """That part becomes an input."""
        self.trace.inputs.append(own := Value(tuple(map(len, box)), value.dtype))
        self.held[value] = own, box

    def part(self, value: Value, box: Box, origin: Origin) -> Value:
        if value not in self.held:
            return value if box == whole(value) else Value.of(value.array[(*slices(box), ...)])
        own, have = self.held[value]
        if box == have:
            return own
        inner = [range(b.start - h.start, b.stop - h.start) for b, h in zip(box, have, strict=True)]
        assert all(
            0 <= each.start <= each.stop <= n for each, n in zip(inner, own.shape, strict=True)
        )
        return self.trace.add(Crop.to(inner, own.shape), [own], origin)[0]

    def compute(self, step: Step, wanted: Box, needs: Sequence[Box | None]) -> None:
        operation, given = (
            step.operation,
            [(x, box) for x, box in zip(step.inputs, needs, strict=True) if box is not None],
        )
        starts = (0,) * len(wanted)
        if wanted != whole(step.outputs[0]) or any(box != whole(x) for x, box in given):
            operation, starts = operation.narrowed(step.inputs, given[0][1], wanted)
        inputs = [self.part(x, box, step.origin) for x, box in given]
        for value, own in zip(
            step.outputs, self.trace.add(operation, inputs, step.origin, step.fused), strict=True
        ):
            self.held[value] = (
                own,
                tuple(
                    [
                        range(a, a + n)
                        for a, n in zip(starts or [0] * len(own.shape), own.shape, strict=False)
                    ]
                ),
            )


def demands(
    trace: Trace, wanted: Sequence[tuple[Value, Box]]
) -> tuple[list[tuple[Step, Box, Sequence[Box | None]]], dict[Value, Box]]:
    """The steps, each with the part that it must give and those that it needs. And the inputs'
    parts."""
    boxes, work = collections.defaultdict[Value, list[Box]](list), []
    for value, box in wanted:
        boxes[value].append(box)
    for step in reversed(trace.steps):
        if own := [box for each in step.outputs for box in boxes[each]]:
            box = (
                hull(own)
                if len({each.shape for each in step.outputs}) == 1
                else whole(step.outputs[0])
            )
            work.append(
                (step, box, needs := step.operation.needs(step.inputs, step.outputs[0].shape, box))
            )
            for x, need in zip(step.inputs, needs, strict=True):
                if need is not None:
                    boxes[x].append(need)
    return work[::-1], {x: hull(boxes[x]) for x in trace.inputs if boxes[x]}


def part_of(trace: Trace, wanted: Sequence[tuple[Value, Box]]) -> tuple[Trace, dict[Value, Box]]:
    """And the part of each input that it takes, in the order of its own inputs."""
    (work, reads), builder = demands(trace, wanted), Builder()
    for x, box in reads.items():
        builder.take(x, box)
    for each in work:
        builder.compute(*each)
    builder.trace.outputs = [builder.part(value, box, Origin()) for value, box in wanted]
    return builder.trace, reads


def resized(trace: Trace, shapes: Sequence[Shape]) -> Trace:
    """The same operations on other inputs."""
    values = {x: Value(shape, x.dtype) for x, shape in zip(trace.inputs, shapes, strict=True)}
    found = Trace([*values.values()], structure=trace.structure)
    for operation, inputs, outputs, origin, fused in trace.steps:
        new = found.add(operation, [values.get(x, x) for x in inputs], origin, fused)
        values.update(zip(outputs, new, strict=True))
    found.outputs = [values.get(y, y) for y in trace.outputs]
    return found
