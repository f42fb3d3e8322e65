"""Functions of single elements. Each is a line of formulas.h, which both kernels include."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


class Problem(NamedTuple):
    title: str  # the formula's name
    shape: Shape
    dtypes: tuple[Dtype, ...]  # of the inputs; the first is also the result's
    device: Device

    @property
    def outputs(self) -> Specs:
        return ((self.shape, self.dtypes[0]),)


def run(formula: str, *inputs: Array, scalar: float = 0.0) -> Array:
    """The inputs, one or two, have one shape."""
    dtypes = tuple([each.dtype for each in inputs])
    problem = Problem(formula, inputs[0].shape, dtypes, device_of(inputs[0]))
    return dispatch.run(OPERATOR, problem, inputs, (scalar,))[0]


@functools.cache
def formulas() -> list[str]:
    """The kernels know each by its place in this list."""
    return re.findall(r"^FORMULA\((\w+)", Path(__file__).with_name("formulas.h").read_text(), re.M)
