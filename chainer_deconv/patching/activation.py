"""Activation functions, as pointwise formulas."""

from collections.abc import Sequence
from typing import Any

from chainer.functions.activation.elu import ELU
from chainer.functions.activation.leaky_relu import LeakyReLU, _LeakyReLUGrad
from chainer.functions.activation.prelu import PReLUFunction
from chainer.functions.activation.relu import ReLU, ReLUGrad2
from chainer.functions.activation.sigmoid import Sigmoid
from chainer.functions.activation.tanh import Tanh

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.graph.quick import CUPY
from chainer_deconv.operators import channel_sum, pointwise
from chainer_deconv.patching.table import (
    BACKWARD,
    FORWARD,
    SHORTEST_ROW,
    Replacement,
    Row,
    declining,
    fused_backward,
    require,
    require_floats,
    require_large,
    require_rows,
    require_size,
)

# By formula: how many times the usual size it takes for our kernel to win.
_CHEAP_IN_NUMPY = {
    "relu": 4,
    "relu_gradient": 4,
    "hyperbolic_tangent": 512,
    "sigmoid": 16,
    "sigmoid_gradient": 4,
    "hyperbolic_tangent_gradient": 8,
}


def _apply(formula: str, node: Any, option: str | None, *arrays: Array) -> Array:
    """The node's `option` must be positive, so that the result has the sign of the input."""
    require_floats(*arrays)
    require_rows(*arrays)
    require_size(x := arrays[0], _CHEAP_IN_NUMPY.get(formula, 1) if x.itemsize > 2 else 1)
    # Chainer rounds it to the array's type.
    scalar = float(x.dtype.type(getattr(node, option))) if option else 1.0
    require(scalar > 0, f"its {option} is not positive")
    return pointwise.run(formula, *arrays, scalar=scalar)


def _forward(formula: str, option: str | None = None) -> Replacement:
    def forward(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
        if type(inputs[0]) is CUPY:  # It takes CuPy one launch too.
            require_large(inputs[0])
        y = _apply(formula, node, option, *inputs)
        node.retain_outputs((0,))
        node._use_cudnn = False
        return (y,)

    return declining(forward)


def _gradient(formula: str, saved: str, option: str | None = None) -> Replacement:
    """For a node of a gradient penalty's graph, which has `saved` the forward one's output."""
    return declining(
        lambda node, inputs: (_apply(formula, node, option, *inputs, getattr(node, saved)),)
    )


def _backward(formula: str, option: str | None = None) -> Replacement:
    def backward(node: Any, *arrays: Array) -> tuple[Array]:
        *_, y, gy = arrays
        return (_apply(formula, node, option, gy, y),)

    return fused_backward(backward)


def _slopes(W: Array, x: Array) -> Array:
    require_floats(x, W)
    require_rows(x)
    require(W.shape == x.shape[1 : 1 + W.ndim], "W does not fit x")
    return W.reshape(W.shape + (1,) * (x.ndim - 1 - W.ndim))


@declining
def _prelu(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    x, W = inputs
    y = pointwise.run("prelu_gradient", x, x, _slopes(W, x))
    node.retain_inputs((0, 1))
    return (y,)


@fused_backward
def _prelu_backward(node: Any, x: Array, W: Array, gy: Array) -> tuple[Array, Array]:
    require_floats(x, gy)
    gx = pointwise.run("prelu_gradient", gy, x, _slopes(W, x))
    terms = pointwise.run("prelu_slope_gradient", gy, x, dtype=sum_dtype(x.dtype))
    terms = terms.reshape(len(x), W.size, -1)
    is_long = terms.shape[2] >= SHORTEST_ROW or type(x) is CUPY
    gW = channel_sum.run(terms, W.dtype) if is_long else terms.sum((0, 2)).astype(W.dtype)
    return gx, gW.reshape(W.shape)


ROWS = [
    Row(ReLU, FORWARD, _forward("relu")),
    Row(ReLU, BACKWARD, _backward("relu_gradient")),
    Row(ReLUGrad2, FORWARD, _gradient("relu_gradient", saved="b")),
    Row(LeakyReLU, FORWARD, _forward("leaky_relu", "slope")),
    Row(LeakyReLU, BACKWARD, _backward("leaky_relu_gradient", "slope")),
    Row(_LeakyReLUGrad, FORWARD, _gradient("leaky_relu_gradient", saved="cond", option="slope")),
    Row(ELU, FORWARD, _forward("elu", "alpha")),
    Row(ELU, BACKWARD, _backward("elu_gradient", "alpha")),
    Row(Sigmoid, FORWARD, _forward("sigmoid")),
    Row(Sigmoid, BACKWARD, _backward("sigmoid_gradient")),
    Row(Tanh, FORWARD, _forward("hyperbolic_tangent")),
    Row(Tanh, BACKWARD, _backward("hyperbolic_tangent_gradient")),
    Row(PReLUFunction, FORWARD, _prelu),
    Row(PReLUFunction, BACKWARD, _prelu_backward),
]
