"""Optimizers' updates, in place. Each is a line of rules.h."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu"})


def run(
    rule: str,
    parameter: Array,
    gradient: Array,
    states: Sequence[Array],
    hyperparameters: tuple[float, ...],
    gradient_factor: float = 1.0,
    copy: Array = None,
) -> None:
    """`copy` also gets the new parameter, and may be of a narrower type."""
    inputs = parameter, gradient, *states, *[None] * (3 - len(states)), copy
    task = Task(rule, device_of(parameter), parameter.size, options=len(states))
    dispatch.run(OPERATOR, task, inputs, (gradient_factor, hyperparameters))


@functools.cache
def rules() -> list[str]:
    """The kernel knows each by its place in this list."""
    return re.findall(r"^RULE\((\w+)", Path(__file__).with_name("rules.h").read_text(), re.M)
