"""Activation functions, as pointwise formulas."""

from typing import Any

from chainer.functions.activation.elu import ELU
from chainer.functions.activation.leaky_relu import LeakyReLU, _LeakyReLUGrad
from chainer.functions.activation.prelu import PReLUFunction, PReLUFunctionGrad
from chainer.functions.activation.relu import ReLU, ReLUGrad2
from chainer.functions.activation.sigmoid import Sigmoid
from chainer.functions.activation.tanh import Tanh

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import channel_sum, pointwise
from chainer_deconv.patching.conditions import (
    FAST_IN_NUMPY,
    ONE_PASS,
    SEVERAL_PASSES,
    by_library,
    require,
    require_floats,
    require_rows,
    require_size,
)
from chainer_deconv.patching.table import Row, layer


def _apply(formula: str, node: Node, number: str, *arrays: Array) -> Arrays:
    """The node's `number` must be positive, so that the result has the sign of the input."""
    require_floats(*arrays)
    require_rows(*arrays)
    scalar = getattr(node, number) if number else 1.0
    require(scalar > 0, f"its {number} is not positive")
    return (pointwise.run(formula, *arrays, scalar=pointwise.rounded(scalar, arrays[0].dtype)),)


def _activation(kind: Any, formula: str, number: str = "", least: float = SEVERAL_PASSES) -> Row:
    def forward(node: Node, x: Array) -> Arrays:
        require_size(x, least)  # A gradient needs no such size, since Chainer's would make a node.
        node.retain(outputs=(0,))
        node._use_cudnn = False
        return _apply(formula, node, number, x)

    def backward(node: Node, *arrays: Array) -> Arrays:
        return _apply(f"{formula}_gradient", node, number, arrays[-1], arrays[-2])

    return layer(kind, forward, backward, numbers=number)


def _gradient(kind: Any, formula: str, saved: str, number: str = "") -> Row:
    """For a node of a gradient penalty's graph, which has `saved` the forward one's output."""

    def forward(node: Node, gy: Array) -> Arrays:
        return _apply(f"{formula}_gradient", node, number, gy, getattr(node, saved))

    return layer(kind, forward, numbers=number, held=saved)


def _slopes(W: Array, x: Array) -> Array:
    require_floats(x, W)
    require_rows(x)
    require(W.shape == x.shape[1 : 1 + W.ndim], "W does not fit x")
    return W.reshape(W.shape + (1,) * (x.ndim - 1 - W.ndim))


def _prelu(node: Node, x: Array, W: Array) -> Arrays:
    node.retain((0, 1))
    return (pointwise.run("prelu_gradient", x, x, _slopes(W, x)),)


def _prelu_backward(node: Node, x: Array, W: Array, gy: Array) -> Arrays:
    require_floats(x, gy)
    gx = pointwise.run("prelu_gradient", gy, x, _slopes(W, x))
    terms = pointwise.run("prelu_slope_gradient", gy, x, dtype=sum_dtype(x.dtype))
    terms = terms.reshape(len(x), W.size, -1)
    if terms.shape[2] >= device_of(x).shortest_row:
        return gx, channel_sum.run(terms, W.dtype).reshape(W.shape)
    return gx, by_library(lambda each: each.sum((0, 2)), (W.size,), W.dtype, terms).reshape(W.shape)


ROWS = [
    _activation(ReLU, "relu"),
    _activation(LeakyReLU, "leaky_relu", "slope"),
    _activation(ELU, "elu", "alpha"),
    _activation(Sigmoid, "sigmoid", least=ONE_PASS),
    _activation(Tanh, "hyperbolic_tangent", least=FAST_IN_NUMPY),
    _gradient(ReLUGrad2, "relu", saved="b"),
    _gradient(_LeakyReLUGrad, "leaky_relu", saved="cond", number="slope"),
    layer(PReLUFunction, _prelu, _prelu_backward, also=[PReLUFunctionGrad]),
]
