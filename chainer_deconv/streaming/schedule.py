"""What a stream computes, and keeps, when some more of its input has come."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.operations.base import Box, Shaped, Spec, Window
from chainer_deconv.operations.layers import Resize, Sliding
from chainer_deconv.operations.moves import Concat, Crop, Pad, Reshape
from chainer_deconv.tracing import parts
from chainer_deconv.tracing.trace import Origin, Step, Trace, Value

Counts = dict[Value, int]  # of the steps in time of each value


class Time(NamedTuple):
    axis: int
    rate: Fraction  # its steps for each of the first input's


class Schedule:
    """For a trace whose time axes are endless. A *position* counts the steps of each input."""

    def __init__(self, trace: Trace, times: dict[Value, Time]) -> None:
        self.trace, self.times = trace, times
        self.inputs = [x for x in trace.inputs if x in times]
        self.steps = {
            step.outputs[0]: self._sources(step) for step in trace.steps if step.outputs[0] in times
        }
        unit = math.lcm(*[each.rate.denominator for each in times.values()])
        self.period = self.warm = tuple([int(unit * times[x].rate) for x in self.inputs])
        while not self._is_warm(self.warm):
            self.warm = tuple([2 * each for each in self.warm])

    @property
    def delay(self) -> int:
        lags = [0]
        for at in range(self.warm[0], self.warm[0] + self.period[0]):
            done = self._ready([math.ceil(at * self.times[x].rate) for x in self.inputs])
            lags += [math.ceil(at - done[y] / self.times[y].rate) for y in self.trace.outputs]
        return max(lags)

    def empty_results(self) -> list[Spec]:
        return [self._sized(y, 0) for y in self.trace.outputs]

    def reduced(self, position: Shape) -> Shape:
        """An earlier one that goes on in the same way."""
        turns = max(
            min(
                (at - warm) // step
                for at, warm, step in zip(position, self.warm, self.period, strict=True)
            ),
            0,
        )
        return tuple([at - turns * step for at, step in zip(position, self.period, strict=True)])

    def advance(self, position: Shape, lengths: Shape | None) -> Trace:
        """It takes the model's inputs and then the contexts. It gives the results and then the new
        contexts. Without lengths, the stream ends, and only inputs without time are given."""
        before, builder = self._ready(position), parts.Builder()
        after = (
            self._sizes(position)
            if lengths is None
            else self._ready([*map(sum, zip(position, lengths, strict=True))])
        )
        new = {x: range(before[x], after[x]) for x in before}
        for x in self.trace.inputs:
            if x not in self.times:
                builder.take(x, parts.whole(x))
            elif lengths is not None:
                builder.take(x, self._box(x, new[x]))
        contexts = {}
        for x, kept in self._contexts(before).items():
            builder.trace.inputs.append(own := Value(self._sized(x, len(kept)).shape, x.dtype))
            contexts[x] = own, kept

        def recall(x: Value, origin: Origin) -> None:
            """Put its context before what is new."""
            if x in contexts:
                own, kept = contexts[x]
                if new[x]:
                    (own,) = builder.trace.add(
                        Concat(self.times[x].axis),
                        [own, builder.part(x, self._box(x, new[x]), origin)],
                        origin,
                    )
                builder.held[x] = own, self._box(x, range(kept.start, after[x]))

        for x in self.inputs:
            recall(x, Origin())
        for step, box, needs in self._work(new, after if lengths is None else None):
            if needs is not None:
                builder.compute(step, box, needs)
            for y in step.outputs:
                recall(y, step.origin)
        wanted = [(y, new[y]) for y in self.trace.outputs] + [
            *({} if lengths is None else self._contexts(after)).items()
        ]
        builder.trace.outputs = [
            builder.part(y, self._box(y, span), Origin()) if span else Value(*self._sized(y, 0))
            for y, span in wanted
        ]
        return builder.trace

    def _work(
        self, new: dict[Value, range], sizes: Counts | None
    ) -> list[tuple[Step, Box, Sequence[Box | None] | None]]:
        """A value without time is computed where it is needed, in every chunk."""
        work, demands = (
            list[tuple[Step, Box, Sequence[Box | None] | None]](),
            dict[Value, list[Box]](),
        )
        for step in reversed(self.trace.steps):
            y, inputs = step.outputs[0], list[Shaped](step.inputs)
            boxes = [box for each in step.outputs for box in demands.get(each, ())]
            if y in self.times:
                boxes = [self._box(y, new[y])] * bool(new[y])
                if sizes and self._has_an_end(step):
                    inputs = [self._sized(x, sizes[x]) if x in sizes else x for x in step.inputs]
            needs = step.operation.needs(inputs, y.shape, parts.hull(boxes)) if boxes else None
            work.append((step, parts.hull(boxes), needs))
            for x, need in zip(step.inputs, needs or (), strict=False):
                demands.setdefault(x, []).extend([need] * (need is not None))  # type: ignore[list-item]
        return work[::-1]

    def _ready(self, position: Sequence[int]) -> Counts:
        """What is final, however the stream goes on."""
        done = dict(zip(self.inputs, position, strict=True))
        for step in self._timed():
            counts = []
            for x, window in self.steps[step.outputs[0]]:
                count = (done[x] * window.down - 1 - window.last) // window.up + 1
                least = 0 if window.mirror is None else max(window.mirror - 1 - window.first, 0)
                counts.append(count if done[x] > least else 0)
            if isinstance(step.operation, Crop | Sliding):  # These may cut off the end.
                counts.append(self._size(step, done))
            done |= dict.fromkeys(step.outputs, max(min(counts), 0))
        return done

    def _sizes(self, position: Shape) -> Counts:
        """If the stream ends here."""
        sizes = dict(zip(self.inputs, position, strict=True))
        for step in self._timed():
            sources, operation = self.steps[step.outputs[0]], step.operation
            own, window = [sizes[x] for x, _ in sources], sources[0][1]
            size = (self._size(step, sizes) if self._has_an_end(step) else own[0]) * any(position)
            is_uneven = len({*own}) > 1 or (isinstance(operation, Reshape) and own[0] % window.up)
            is_short = (
                isinstance(operation, Pad)
                and window.mirror is not None
                and own[0] <= max(operation.widths[window.axis])
            )
            if any(position) and (
                is_uneven or is_short or (min(size, *own) < 1 and not isinstance(operation, Crop))
            ):
                label, line, _ = step.origin
                raise ArgumentError(
                    f"the stream cannot end here: the model does not take this length, because of "
                    f"{label} ({line})"
                )
            sizes |= dict.fromkeys(step.outputs, size)
        return sizes

    def _contexts(self, done: Counts) -> dict[Value, range]:
        """What later outputs may still read, also at the end."""
        first = dict(done)
        for step in self._timed():
            at, operation = done[step.outputs[0]], step.operation
            for x, window in self.steps[step.outputs[0]]:
                start = window.reach(range(at, at + 1)).start
                if isinstance(operation, Sliding | Pad | Resize) and (
                    window != Window(window.axis) or self._size(step, done) != done[x]
                ):
                    start = min(start, done[x] - 1)
                if isinstance(operation, Pad) and window.mirror is not None:
                    start = min(start, done[x] - 1 - max(operation.widths[window.axis]))
                first[x] = min(first[x], max(start, 0))
        return {x: range(start, done[x]) for x, start in first.items() if start < done[x]}

    def _is_warm(self, position: Shape) -> bool:
        """Whether nothing reads the start any more."""
        done = self._ready(position)
        windows = [(done[y], window) for y, sources in self.steps.items() for _, window in sources]
        is_past = all(
            at > 0 and window.reach(range(at, at + 1)).start > 0 for at, window in windows
        )
        return is_past and all(each.start > 0 for each in self._contexts(done).values())

    def _timed(self) -> list[Step]:
        return [step for step in self.trace.steps if step.outputs[0] in self.times]

    def _sources(self, step: Step) -> list[tuple[Value, Window]]:
        pairs = zip(
            step.inputs, step.operation.windows(step.inputs, step.outputs[0].shape), strict=True
        )
        return [(x, windows[self.times[x].axis]) for x, windows in pairs if x in self.times]

    def _has_an_end(self, step: Step) -> bool:
        """Whether its length is more than its inputs' common one."""
        operation = step.operation
        is_along = (
            isinstance(operation, Concat) and operation.axis == self.times[step.outputs[0]].axis
        )
        return is_along or isinstance(operation, Sliding | Pad | Crop | Resize | Reshape)

    def _size(self, step: Step, sizes: Counts) -> int:
        inputs = [self._sized(x, sizes[x]) if x in sizes else x for x in step.inputs]
        return step.operation.specs(*inputs)[0].shape[self.times[step.outputs[0]].axis]

    def _box(self, value: Value, span: range) -> Box:
        return tuple(
            [
                span if axis == self.times[value].axis else range(n)
                for axis, n in enumerate(value.shape)
            ]
        )

    def _sized(self, value: Value, size: int) -> Spec:
        return Spec(tuple(map(len, self._box(value, range(size)))), value.dtype)
