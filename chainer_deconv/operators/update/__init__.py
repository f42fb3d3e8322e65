"""Optimizers' updates, in place. Each is a line of rules.h."""

import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})
SLOTS = 6


def run(
    rule: str,
    tensors: Sequence[Sequence[Array]],
    hyperparameters: tuple[float, ...],
    gradient_factor: float = 1.0,
    copies: Sequence[Array] = (),
) -> None:
    """Each of `tensors` is a parameter, its gradient and its states, of the first one's dtypes.

    `copies`, in float16, also get the new parameters. On a GPU, all arrays must be contiguous.
    """
    first, inputs = tensors[0], list[Array]()
    absent = [None] * (SLOTS - 1 - len(first))
    for arrays, copy in itertools.zip_longest(tensors, copies):
        inputs += *arrays, *absent, copy
    options = len(first) - 2, first[0].dtype, first[1].dtype
    task = Task(rule, device_of(first[0]), 0, options=options)
    dispatch.run(OPERATOR, task, inputs, (gradient_factor, hyperparameters))


@functools.cache
def rules() -> list[str]:
    """The kernel knows each by its place in this list."""
    return re.findall(r"^RULE\((\w+)", Path(__file__).with_name("rules.h").read_text(), re.M)
