"""Optimizers' updates, in place. Each is a line of rules.h."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Task
from chainer_deconv.engine.selection import selection_for

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})
PLACES = 6  # for each parameter: itself, its gradient, three states and a copy


def run(
    rule: str,
    columns: Sequence[Arrays],
    hyperparameters: Sequence[tuple[float, ...]],
    gradient_factor: float = 1.0,
    copies: Arrays = (),
) -> None:
    """The columns are the parameters, their gradients and each of their states. Each has one dtype.
    Each parameter has its own hyperparameters, and they are updated in order.

    `copies`, in float16, also get the new parameters. On a GPU, all arrays must be contiguous.
    """
    first, inputs = columns[0][0], [None] * (PLACES * len(columns[0]))
    for slot, column in enumerate(columns):
        inputs[slot::PLACES] = column
    if copies:
        inputs[PLACES - 1 :: PLACES] = copies
    options = len(columns) - 2, first.dtype, columns[1][0].dtype
    task = Task(rule, device := device_of(first), 0, options=options)
    with device.current():
        dispatch.fill(selection_for(OPERATOR, task), inputs, (), (gradient_factor, hyperparameters))


@functools.cache
def rules() -> list[str]:
    """The kernel knows each by its place in this list."""
    return re.findall(r"^RULE\((\w+)", Path(__file__).with_name("rules.h").read_text(), re.M)
