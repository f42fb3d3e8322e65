"""Optimizers' updates, in place. Each is a line of rules.h."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})
SLOTS = 6


def run(
    rule: str,
    columns: Sequence[Arrays],
    hyperparameters: tuple[float, ...],
    gradient_factor: float = 1.0,
    copies: Arrays = (),
) -> None:
    """The columns are the parameters, their gradients and each of their states. Each has one dtype.

    `copies`, in float16, also get the new parameters. On a GPU, all arrays must be contiguous.
    """
    first, inputs = columns[0][0], [None] * (SLOTS * len(columns[0]))
    for slot, column in enumerate(columns):
        inputs[slot::SLOTS] = column
    if copies:
        inputs[SLOTS - 1 :: SLOTS] = copies
    options = len(columns) - 2, first.dtype, columns[1][0].dtype
    task = Task(rule, device := device_of(first), 0, options=options)
    with device.current():
        dispatch.prepare(OPERATOR, task)(inputs, (gradient_factor, hyperparameters))


@functools.cache
def rules() -> list[str]:
    """The kernel knows each by its place in this list."""
    return re.findall(r"^RULE\((\w+)", Path(__file__).with_name("rules.h").read_text(), re.M)
