"""Functions of single elements. Each is a line of formulas.h, which both kernels include."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.devices import Device, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Specs

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


class Problem(NamedTuple):
    title: str  # the formula's name
    inputs: Specs
    dtype: Dtype  # of the result
    device: Device

    @property
    def outputs(self) -> Specs:
        shapes = {shape for shape, _ in self.inputs}
        return ((np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop(), self.dtype),)


def run(
    formula: str,
    a: Array,
    b: Array = None,
    c: Array = None,
    *,
    scalar: float = 0.0,
    dtype: Dtype | None = None,
) -> Array:
    """The inputs are broadcast. The result has the dtype of `a` unless one is given."""
    return dispatch.run(OPERATOR, _problem(formula, (a, b, c), dtype), (a, b, c), (scalar,))[0]


def prepare(formula: str, arrays: Arrays, scalar: float = 0.0) -> Callable[[Arrays], list[Array]]:
    """For arrays like these."""
    call = dispatch.prepare(OPERATOR, _problem(formula, arrays, None))
    absent, scalars = (None,) * (3 - len(arrays)), (scalar,)
    return lambda arrays: call((*arrays, *absent), scalars)


def _problem(formula: str, arrays: Arrays, dtype: Dtype | None) -> Problem:
    specs = tuple([(each.shape, each.dtype) for each in arrays if each is not None])
    return Problem(formula, specs, specs[0][1] if dtype is None else dtype, device_of(arrays[0]))


@functools.cache
def formulas() -> list[str]:
    """The kernels know each by its place in this list."""
    return re.findall(r"^FORMULA\((\w+)", Path(__file__).with_name("formulas.h").read_text(), re.M)
