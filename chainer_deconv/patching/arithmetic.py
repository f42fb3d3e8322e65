"""The operators of variables, which also sum gradients, and dropout's multiplication."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.math import basic_math
from chainer.functions.noise.dropout import Dropout, DropoutGrad

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import CPU
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import pointwise
from chainer_deconv.patching.table import (
    ANYWHERE,
    ON_CPU,
    Row,
    declining,
    direct_row,
    forward_row,
    quick_row,
    require,
    require_floats,
    require_long,
    require_rows,
    require_size,
)

_DRAWN_AT_ONCE = 1 << 14  # They stay in the cache.


def _require_served(*arrays: Array) -> None:
    largest = max(arrays, key=lambda array: array.size)
    require_size(largest, 1 if largest.itemsize == 2 else 16)
    require_floats(*arrays)
    require_rows(*arrays)
    for array in arrays:
        require(array.dtype == largest.dtype, "its arrays differ in dtype")
        if array.shape != largest.shape and array.size > 1:
            require_long(largest, largest.shape[-1])


def _formula(kind: Any, name: str, retained: tuple[int, ...] | None = None) -> Row:
    def plan(node: Any, inputs: Sequence[Array]) -> Runner:
        _require_served(*inputs)
        apply = pointwise.prepare(name, inputs)

        def forward(node: Any, inputs: Sequence[Array]) -> Sequence[Array]:
            outputs = apply(inputs)
            node.retain_inputs(retained)
            return outputs

        return forward

    return forward_row(kind, ANYWHERE, plan)


def _with_constant(kind: Any, name: str) -> Row:
    def plan(node: Any, inputs: Sequence[Array]) -> Runner:
        _require_served(*inputs)
        require(np.isscalar(node.value), "its constant is not a number")
        apply = pointwise.prepare(name, inputs, float(inputs[0].dtype.type(node.value)))
        return lambda node, inputs: apply(inputs)

    return forward_row(kind, ANYWHERE, plan)


def _pass_on(node: Any, arrays: Sequence[Array]) -> Runner:
    require(all(x.shape == arrays[0].shape for x in node.inputs), "it broadcasts")
    return lambda node, arrays: [*arrays, *arrays]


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
    _formula(basic_math.Add, "add"),
    quick_row(basic_math.Add, _pass_on),
    _formula(basic_math.Sub, "subtract"),
    _formula(basic_math.Mul, "multiply", retained=(0, 1)),
    _formula(basic_math.Div, "divide", retained=(0, 1)),
    _formula(basic_math.Neg, "negate", retained=()),
    _with_constant(basic_math.AddConstant, "add_scalar"),
    _with_constant(basic_math.SubFromConstant, "subtract_from_scalar"),
    _with_constant(basic_math.MulConstant, "multiply_scalar"),
    direct_row(basic_math.MultiAdd, ANYWHERE, _add_all),
    Row(Dropout, ON_CPU, _mask),
    Row(DropoutGrad, ANYWHERE, _mask),
]
