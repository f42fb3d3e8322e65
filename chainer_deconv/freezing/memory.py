"""Which values of a trace need no array of their own, and when the others can go."""

import itertools

from chainer_deconv.operations.elements import Pointwise
from chainer_deconv.operations.moves import Assembly
from chainer_deconv.tracing.trace import Step, Trace, Value


def last_reads(trace: Trace) -> list[list[Value]]:
    """For each step, the values that nothing needs after it."""
    last = {x: number for number, step in enumerate(trace.steps) for x in step.inputs}
    dead: list[list[Value]] = [[] for _ in trace.steps]
    for value in last.keys() - set(trace.outputs):
        dead[last[value]].append(value)
    return dead


def homes(trace: Trace) -> dict[Value, Step]:
    """A value that is a part of a concatenation or a pad is written there at once."""
    writable = {step.outputs[0] for step in trace.steps if step.operation.takes_out}
    writable -= set(trace.outputs)
    found = dict[Value, Step]()
    for step in trace.steps:
        for x in step.inputs if isinstance(step.operation, Assembly) else ():
            if x in writable and step.inputs.count(x) == 1 and 0 not in x.shape:
                found.setdefault(x, step)
    return found


def hosts(trace: Trace, dead: list[list[Value]], homes: dict[Value, Step]) -> dict[Value, Value]:
    """A pointwise step writes over an input that nothing else shares or needs."""
    own = [s for s in trace.steps if not (isinstance(s.operation, Assembly) or s.operation.is_view)]
    viewed = {x for step in trace.steps if step.operation.is_view for x in step.inputs}
    spare = {y for step in own for y in step.outputs} - viewed - homes.keys()
    return {
        y: x
        for step, inputs in zip(trace.steps, dead, strict=True)
        if isinstance(step.operation, Pointwise)
        for x, y in itertools.product(inputs, step.outputs)
        if x in spare and (x.shape, x.dtype) == (y.shape, y.dtype)
    }
