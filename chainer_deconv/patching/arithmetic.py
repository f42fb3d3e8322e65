"""The operators of variables, which also sum gradients, and dropout's multiplication."""

import functools
from typing import Any

import numpy as np
from chainer.functions.math import basic_math
from chainer.functions.noise.dropout import Dropout, DropoutGrad

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import CPU
from chainer_deconv.graph.guards import guard_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import pointwise
from chainer_deconv.patching.conditions import (
    ONE_PASS,
    require,
    require_floats,
    require_long,
    require_rows,
    require_size,
)
from chainer_deconv.patching.table import Compute, Row, declining, layer

_DRAWN_AT_ONCE = 1 << 14  # They stay in the cache.
_DRAWS_LEAVE_THE_CACHE = 256  # In units of `small_size`: only then is Chainer's way slower.


def _require_served(*arrays: Array) -> None:
    largest = max(arrays, key=lambda array: array.size)
    require_size(largest, ONE_PASS)
    require_floats(*arrays)
    require_rows(*arrays)
    for array in arrays:
        require(array.dtype == largest.dtype, "its arrays differ in dtype")
        if array.shape != largest.shape and array.size > 1:
            require_long(largest, largest.shape[-1])


def _formula(name: str, retained: tuple[int, ...] | None = None) -> Compute:
    def forward(node: Node, *inputs: Array) -> Arrays:
        _require_served(*inputs)
        node.retain(retained)
        return (pointwise.run(name, *inputs),)

    return forward


def _with_constant(kind: Any, name: str) -> Row:
    def forward(node: Node, x: Array) -> Arrays:
        _require_served(x)
        return (pointwise.run(name, x, scalar=pointwise.rounded(node.value, x.dtype)),)

    return layer(kind, forward, numbers="value")


def _add_all(node: Node, *inputs: Array) -> Arrays:
    _require_served(*inputs)
    node.len = len(inputs)
    return (functools.reduce(functools.partial(pointwise.run, "add"), inputs),)


def _masked(node: Any, x: Array) -> Arrays:
    require(type(node.mask) is type(x), "its mask is not an array")
    _require_served(x, node.mask)
    return (pointwise.run("multiply", x, node.mask),)


def _dropout(node: Any, inputs: Arrays) -> Arrays:
    """It draws on the host, which no plan can."""
    (x,) = inputs
    require_size(x, _DRAWS_LEAVE_THE_CACHE)
    _require_served(x)
    require(not (fault := guard_of(type(node))()), str(fault))
    if node.mask is None:  # From the same random numbers as Chainer's. It uses this if we decline.
        node.mask, scale = CPU.empty(x.shape, x.dtype), x.dtype.type(1 / (1 - node.dropout_ratio))
        for part in np.array_split(node.mask.reshape(-1), x.size // _DRAWN_AT_ONCE + 1):
            np.multiply(np.random.rand(part.size) >= node.dropout_ratio, scale, out=part)
    return _masked(node, x)


ROWS = [
    layer(basic_math.Add, _formula("add"), lambda node, gy: (gy, gy), by_nodes=True),
    layer(basic_math.Sub, _formula("subtract")),
    layer(basic_math.Mul, _formula("multiply", retained=(0, 1))),
    layer(basic_math.Div, _formula("divide", retained=(0, 1))),
    layer(basic_math.Neg, _formula("negate", retained=())),
    _with_constant(basic_math.AddConstant, "add_scalar"),
    _with_constant(basic_math.SubFromConstant, "subtract_from_scalar"),
    _with_constant(basic_math.MulConstant, "multiply_scalar"),
    layer(basic_math.MultiAdd, _add_all),
    Row(Dropout, {"forward_cpu": declining(_dropout)}),
    layer(DropoutGrad, _masked, held="mask"),
]
