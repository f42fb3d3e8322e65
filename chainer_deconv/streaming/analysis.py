"""Find the time axis of each of a model's values, and check that no step needs the end."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from chainer_deconv.operations.base import Window
from chainer_deconv.operations.moves import Broadcast, Concat
from chainer_deconv.streaming.schedule import Schedule, Time
from chainer_deconv.tracing import parts
from chainer_deconv.tracing.foreign import Foreign
from chainer_deconv.tracing.trace import Origin, Trace, Untraceable, Value

LENGTHS = 40_320, 15 << 16  # that most strides divide
MOST_RATE = 1024  # of one input over another, unless the first chunks show it
_ENDLESS = 1 << 24  # times the length that was traced

Rates = Sequence[Fraction]
Tracer = Callable[[Sequence[int]], Trace]  # for a length of each input that has time


def schedule(
    tracer: Tracer,
    optimized: Callable[[Trace], Trace],
    axes: Sequence[int | None],
    lengths: Sequence[int],
) -> Schedule:
    """`axes` has an entry for each input, and `lengths` one for each that has time."""
    rates, length, trace = _first_trace(tracer, lengths)
    longer = tracer(_scaled(rates, 2 * length))
    _times(trace, axes, rates)  # Its reasons say more than a difference does.
    _compare(trace, longer)
    endless, longer = optimized(_copy(trace)), optimized(longer)
    times = _times(endless, axes, rates)
    _stretch(endless, longer, times)
    found = Schedule(endless, times)
    warm, period = found.warm[0], found.period[0]
    for other in length + 1, length + 2, length + 3, *[warm + n * period for n in (1, 2, 37, 500)]:
        try:
            variant = tracer(_scaled(rates, other))
        except Exception:  # The model may take only some lengths.
            continue
        _compare(trace, variant)
    return found


def _first_trace(tracer: Tracer, lengths: Sequence[int]) -> tuple[Rates, int, Trace]:
    errors = list[Exception]()
    for rates in _likely_rates(lengths):
        for length in LENGTHS[: 1 if errors[len(LENGTHS) :] else None]:
            length *= max(each.denominator for each in rates)
            try:
                return rates, length, tracer(_scaled(rates, length))
            except Untraceable:
                raise
            except Exception as error:
                errors.append(error)
    raise errors[0]


def _likely_rates(lengths: Sequence[int]) -> Iterator[Rates]:
    if all(lengths):
        yield [Fraction(each, lengths[0]) for each in lengths]
    for factor in range(1, MOST_RATE + 1 if lengths[1:] else 2):
        for rate in dict.fromkeys([Fraction(factor), Fraction(1, factor)]):
            choices = itertools.product(dict.fromkeys([Fraction(1), rate]), repeat=len(lengths) - 1)
            yield from ([Fraction(1), *each] for each in choices if rate in each or factor == 1)


def _scaled(rates: Rates, length: int) -> list[int]:
    return [int(length * each) for each in rates]


def _times(trace: Trace, axes: Sequence[int | None], rates: Rates) -> dict[Value, Time]:
    timed = [(x, axis) for x, axis in zip(trace.inputs, axes, strict=True) if axis is not None]
    scales = {x: {axis: (0, rate)} for (x, axis), rate in zip(timed, rates, strict=True)}
    for step in trace.steps:
        operation, sources = step.operation, [x for x in step.inputs if scales.get(x)]
        windows = operation.windows(step.inputs, step.outputs[0].shape)
        if parts.follow(step, scales):
            reason = "it works along the whole time axis, so it needs the end of the stream"
            if type(operation) is Foreign and "whole input" not in operation.reason:
                reason = "there is no rule for what it reads along the time axis"
            raise Untraceable(reason, step.origin)
        own = [
            w[axis]
            for x, w in zip(step.inputs, windows, strict=True)
            for axis in scales.get(x, ())
            if axis in w
        ]
        if any(each.up < 0 for each in own):
            raise Untraceable(
                "it reverses the time axis, so it needs the end of the stream", step.origin
            )
        if len(scales[step.outputs[0]]) > 1 or (
            isinstance(operation, Concat) and sources[1:] and own[0].axis == operation.axis
        ):
            raise Untraceable(
                "it puts one stream after or across another, so it needs the end of the first",
                step.origin,
            )
        if getattr(operation, "is_random", False):
            raise Untraceable("its numbers would differ from chunk to chunk", step.origin)
    if not all(map(scales.get, trace.outputs)):
        raise Untraceable("one of them has no time axis", Origin("its results"))
    return {x: Time(axis, rate) for x, own in scales.items() for axis, (_, rate) in own.items()}


def _compare(trace: Trace, other: Trace) -> None:
    def without_sizes(each: Trace) -> Trace:
        pairs = [(s, s.operation) for s in each.steps]
        return each.with_steps(
            [
                s._replace(operation=Broadcast(())) if isinstance(o, Broadcast) else s
                for s, o in pairs
            ]
        )

    if origin := without_sizes(trace).difference(without_sizes(other)):
        raise Untraceable(
            "it depends on the length, which only the end of the stream tells", origin
        )


def _copy(trace: Trace) -> Trace:
    values = {
        x: dataclasses.replace(x)
        for x in [*trace.inputs, *[y for step in trace.steps for y in step.outputs]]
    }
    steps = [
        step._replace(outputs=tuple(map(values.__getitem__, step.outputs))) for step in trace.steps
    ]
    return dataclasses.replace(
        trace.with_steps(steps, values), inputs=[values[x] for x in trace.inputs]
    )


def _stretch(trace: Trace, longer: Trace, times: dict[Value, Time]) -> None:
    """Make every axis that grows with the stream endless."""
    shapes = dict(zip(trace.inputs, [x.shape for x in longer.inputs], strict=True))
    for step, other in zip(trace.steps, longer.steps, strict=True):
        shapes |= dict(zip(step.outputs, [y.shape for y in other.outputs], strict=True))
        windows, others = (s.operation.windows(s.inputs, s.outputs[0].shape) for s in (step, other))
        for x, own, later in zip(step.inputs, windows, others, strict=True):
            for axis in (i for i, size in enumerate(shapes.get(x, ())) if size != x.shape[i]):
                is_plain = axis in own and own[axis] == Window(own[axis].axis)
                # What is only broadcast over time has no count of its own, and so no end.
                if not (
                    is_plain
                    or (
                        x in times
                        and (own[axis] == later[axis] or isinstance(step.operation, Concat))
                    )
                ):
                    raise Untraceable(
                        "it depends on the length, which only the end of the stream tells",
                        step.origin,
                    )
    for x, shape in shapes.items():
        x.shape = tuple(
            [old if old == new else old * _ENDLESS for old, new in zip(x.shape, shape, strict=True)]
        )
