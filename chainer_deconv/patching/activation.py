"""Activation functions, as pointwise formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from chainer.functions.activation.elu import ELU
from chainer.functions.activation.leaky_relu import LeakyReLU, _LeakyReLUGrad
from chainer.functions.activation.prelu import PReLUFunction
from chainer.functions.activation.relu import ReLU, ReLUGrad2
from chainer.functions.activation.sigmoid import Sigmoid
from chainer.functions.activation.tanh import Tanh

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import channel_sum, pointwise
from chainer_deconv.patching.table import (
    FORWARD,
    Row,
    backward_row,
    direct_row,
    forward_row,
    numbers,
    require,
    require_floats,
    require_rows,
    require_size,
    unplanned,
)

# By formula: how many times the usual size it takes for our kernel to win.
_CHEAP_IN_NUMPY = {"relu": 4, "hyperbolic_tangent": 512, "sigmoid": 16}


def _prepare(formula: str, node: Any, option: str | None, *arrays: Array) -> Callable[..., Any]:
    """The node's `option` must be positive, so that the result has the sign of the input."""
    require_floats(*arrays)
    require_rows(*arrays)
    # Chainer rounds it to the array's type.
    scalar = float(arrays[0].dtype.type(*numbers(getattr(node, option)))) if option else 1.0
    require(scalar > 0, f"its {option} is not positive")
    return pointwise.prepare(formula, arrays, scalar)


def _rows(kind: Any, formula: str, option: str | None = None) -> list[Row]:
    def plan_forward(node: Any, inputs: Sequence[Array]) -> Runner:
        # A gradient needs no such size, since Chainer's would make a node.
        require_size(x := inputs[0], _CHEAP_IN_NUMPY.get(formula, 1) if x.itemsize > 2 else 1)
        apply = _prepare(formula, node, option, x)

        def forward(node: Any, inputs: Sequence[Array]) -> Any:
            outputs = apply(inputs)
            node._output_indexes_to_retain, node._use_cudnn = (0,), False
            return outputs

        return forward

    def plan_backward(node: Any, arrays: Sequence[Array]) -> Runner:
        apply = _prepare(f"{formula}_gradient", node, option, arrays[-1], arrays[-2])
        return lambda node, arrays: apply((arrays[-1], arrays[-2]))

    return [forward_row(kind, FORWARD, plan_forward), backward_row(kind, plan_backward)]


def _gradient_row(kind: Any, formula: str, saved: str, option: str | None = None) -> Row:
    """For a node of a gradient penalty's graph, which has `saved` the forward one's output."""

    def plan(node: Any, inputs: Sequence[Array]) -> Runner:
        apply = _prepare(f"{formula}_gradient", node, option, *inputs, getattr(node, saved))
        return lambda node, inputs: apply((*inputs, getattr(node, saved)))

    return forward_row(kind, FORWARD, plan)


def _slopes(W: Array, x: Array) -> Array:
    require_floats(x, W)
    require_rows(x)
    require(W.shape == x.shape[1 : 1 + W.ndim], "W does not fit x")
    return W.reshape(W.shape + (1,) * (x.ndim - 1 - W.ndim))


def _prelu(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    x, W = inputs
    y = pointwise.run("prelu_gradient", x, x, _slopes(W, x))
    node.retain_inputs((0, 1))
    return (y,)


def _prelu_backward(node: Any, x: Array, W: Array, gy: Array) -> tuple[Array, Array]:
    require_floats(x, gy)
    gx = pointwise.run("prelu_gradient", gy, x, _slopes(W, x))
    terms = pointwise.run("prelu_slope_gradient", gy, x, dtype=sum_dtype(x.dtype))
    terms = terms.reshape(len(x), W.size, -1)
    is_long = terms.shape[2] >= device_of(x).shortest_row
    gW = channel_sum.run(terms, W.dtype) if is_long else terms.sum((0, 2)).astype(W.dtype)
    return gx, gW.reshape(W.shape)


ROWS = [
    *_rows(ReLU, "relu"),
    *_rows(LeakyReLU, "leaky_relu", "slope"),
    *_rows(ELU, "elu", "alpha"),
    *_rows(Sigmoid, "sigmoid"),
    *_rows(Tanh, "hyperbolic_tangent"),
    _gradient_row(ReLUGrad2, "relu", saved="b"),
    _gradient_row(_LeakyReLUGrad, "leaky_relu", saved="cond", option="slope"),
    direct_row(PReLUFunction, FORWARD, _prelu),
    backward_row(PReLUFunction, unplanned(_prelu_backward)),
]
