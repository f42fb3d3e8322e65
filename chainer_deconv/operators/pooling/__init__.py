"""Max pooling by *switches*: for each window, the flat index of the pixel that wins it."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs
from chainer_deconv.operators.convolution.geometry import Axis

OPERATOR = Operator(__name__, {"numpy": "arrays", "cupy": "arrays"})


class Step(enum.Enum):
    SEARCH = "search for switches"
    POOL = "max pooling"
    UNPOOL = "max unpooling"


class Problem(NamedTuple):
    step: Step
    shape: Shape  # of the result
    dtype: Dtype
    device: Device
    axes: tuple[Axis, ...] = ()  # for a search

    @property
    def title(self) -> str:
        return self.step.value

    @property
    def outputs(self) -> Specs:
        return ((self.shape, self.dtype),)


def find_switches(scores: Array, axes: Sequence[Axis]) -> Array:
    shape = (*scores.shape[:2], *(axis.coarse for axis in axes))
    problem = Problem(Step.SEARCH, shape, np.dtype("i8"), device_of(scores), tuple(axes))
    return dispatch.run(OPERATOR, problem, (scores,))[0]


def pool(x: Array, switches: Array) -> Array:
    problem = Problem(Step.POOL, switches.shape, x.dtype, device_of(x))
    return dispatch.run(OPERATOR, problem, (x, switches))[0]


def unpool(y: Array, switches: Array, size: Shape) -> Array:
    problem = Problem(Step.UNPOOL, (*y.shape[:2], *size), y.dtype, device_of(y))
    return dispatch.run(OPERATOR, problem, (y, switches))[0]
