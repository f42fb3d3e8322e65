"""Functions of single elements. Each is a line of formulas.h, which both kernels include."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.devices import Device, device_of, drafts
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs


def _shapeless(problem: "Problem", settings: object) -> "Problem":
    return Problem(problem.title, tuple([((), dtype) for _, dtype in problem.inputs]), *problem[2:])


OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"}, typical=_shapeless)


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
    scalar: Any = 0.0,
    dtype: Dtype | None = None,
    out: Array = None,
) -> Array:
    """The inputs are broadcast. The result has the dtype of `a` unless one is given.

    `out` may have any strides.
    """
    specs = tuple([(each.shape, each.dtype) for each in (a, b, c) if each is not None])
    problem = Problem(formula, specs, a.dtype if dtype is None else dtype, device_of(a))
    return dispatch.run(OPERATOR, problem, (a, b, c), (scalar,), None if out is None else (out,))[0]


def rounded(number: Any, dtype: Dtype) -> Any:
    """Chainer rounds a constant to its array's type. So do the kernels, but not to float16."""
    return drafts.derived(dtype.type, number) if dtype.itemsize == 2 else number


@functools.cache
def formulas() -> list[str]:
    """The kernels know each by its place in this list."""
    return re.findall(r"^FORMULA\((\w+)", Path(__file__).with_name("formulas.h").read_text(), re.M)
