"""Say what would run a problem, and why."""

import math
from collections.abc import Iterator

from chainer_deconv.engine.backends import BACKENDS
from chainer_deconv.engine.operator import Operator, Problem
from chainer_deconv.engine.selection import selection_for


def account(operator: Operator, problem: Problem) -> Iterator[str]:
    """The verdict, and then a line for each timing and each other back end."""
    device = problem.device
    with device.current():
        selection = selection_for(operator, problem)
    choice, settings, timings = selection.choice, selection.settings, selection.timings
    if choice is None:
        yield str(selection.refusal())
        return
    if timings:
        reason = "the fastest that was timed"
    elif settings.backend:
        reason = "the back end is forced"
    else:
        reason = "by rule" + (", with no memory free for tuning" if settings.autotune else "")
    yield f"{choice.backend}, {choice.name}; {reason}"
    for timing in timings:
        time = "unfit" if timing.seconds == math.inf else f"{timing.seconds * 1e3:.3f} ms"
        yield f"{time:>10}  {timing.backend}, {timing.name}  {timing.remark}".rstrip()
    for name in BACKENDS:
        obstacle = selection.obstacles.get(name)
        if name == choice.backend:
            if obstacle and "failed in an earlier call" in obstacle:
                yield obstacle
        elif obstacle:
            yield f"not {name}: {obstacle}"
        elif name in device.backends_if_forced:
            yield f"not {name}: it takes these arrays only if forced"
        elif name not in device.backends:
            yield f"not {name}: it takes no arrays on {device.name}"
        elif settings.backend:
            yield f"not {name}: {settings.backend} is forced"
        else:
            yield f"not {name}: {'slower' if timings else 'the rule ranks it lower'}"
