"""The operators of variables, which also sum gradients, and dropout's multiplication."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.math import basic_math
from chainer.functions.noise.dropout import Dropout, DropoutGrad

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import CPU
from chainer_deconv.operators import pointwise
from chainer_deconv.patching.table import (
    ANYWHERE,
    ON_CPU,
    Replacement,
    Row,
    declining,
    require,
    require_floats,
    require_large,
    require_long,
    require_rows,
)

_DRAWN_AT_ONCE = 1 << 14  # They stay in the cache.


def _require_served(*arrays: Array) -> None:
    largest = max(arrays, key=lambda array: array.size)
    require_large(largest)
    require_floats(*arrays)
    require_rows(*arrays)
    for array in arrays:
        require(array.dtype == largest.dtype, "its arrays differ in dtype")
        if array.shape != largest.shape and array.size > 1:
            require_long(largest, largest.shape[-1])


def _formula(name: str, retained: tuple[int, ...] | None = None) -> Replacement:
    def forward(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
        _require_served(*inputs)
        y = pointwise.run(name, *inputs)
        node.retain_inputs(retained)
        return (y,)

    return declining(forward)


def _with_constant(name: str) -> Replacement:
    def forward(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
        (x,) = inputs
        _require_served(x)
        require(np.isscalar(node.value), "its constant is not a number")
        return (pointwise.run(name, x, scalar=float(x.dtype.type(node.value))),)

    return declining(forward)


@declining
def _add_all(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    _require_served(*inputs)
    node.len = len(inputs)
    return (functools.reduce(functools.partial(pointwise.run, "add"), inputs),)


@declining
def _mask(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    (x,) = inputs
    _require_served(x)
    if node.mask is None:  # From the same random numbers as Chainer's. It uses this if we decline.
        node.mask, scale = CPU.empty(x.shape, x.dtype), x.dtype.type(1 / (1 - node.dropout_ratio))
        for part in np.array_split(node.mask.reshape(-1), x.size // _DRAWN_AT_ONCE + 1):
            np.multiply(np.random.rand(part.size) >= node.dropout_ratio, scale, out=part)
    require(type(node.mask) is type(x), "its mask is not an array")
    _require_served(x, node.mask)
    return (pointwise.run("multiply", x, node.mask),)


ROWS = [
    Row(basic_math.Add, ANYWHERE, _formula("add")),
    Row(basic_math.Sub, ANYWHERE, _formula("subtract")),
    Row(basic_math.Mul, ANYWHERE, _formula("multiply", retained=(0, 1))),
    Row(basic_math.Div, ANYWHERE, _formula("divide", retained=(0, 1))),
    Row(basic_math.Neg, ANYWHERE, _formula("negate", retained=())),
    Row(basic_math.AddConstant, ANYWHERE, _with_constant("add_scalar")),
    Row(basic_math.SubFromConstant, ANYWHERE, _with_constant("subtract_from_scalar")),
    Row(basic_math.MulConstant, ANYWHERE, _with_constant("multiply_scalar")),
    Row(basic_math.MultiAdd, ANYWHERE, _add_all),
    Row(Dropout, ON_CPU, _mask),
    Row(DropoutGrad, ANYWHERE, _mask),
]
