"""Converters of arithmetic, activations, noise and normalisations."""

import functools
from typing import Any

import chainer
import numpy as np
from chainer.backends.cuda import to_cpu

from chainer_deconv.exporting.builder import Builder, converts


@converts("PReLUFunction")
def _prelu(g: Builder, node: Any, x: str, W: str) -> str:
    """ONNX aligns the slopes with the last axes, and Chainer with those after the first."""
    shape = node.inputs[1].shape
    return g.op("PRelu", x, g.op("Reshape", W, [*shape] + [1] * (len(g.shape) - 1 - len(shape))))


@converts("Swish")
def _swish(g: Builder, node: Any, x: str, beta: str) -> str:
    shape = node.inputs[1].shape
    (slope,) = _along(g, node, [*shape] + [1] * (len(g.shape) - 1 - len(shape)), beta)
    return g.op("Mul", x, g.op("Sigmoid", g.op("Mul", x, slope)))


@converts("Erf")
def _erf(g: Builder, node: Any, x: str) -> str:
    g.require(9, "erf")
    return g.op("Erf", x)


@converts("MultiAdd")
def _sum_of_all(g: Builder, node: Any, *names: str) -> str:
    return functools.reduce(functools.partial(g.op, "Add"), names)


@converts("Cumsum")
def _cumsum(g: Builder, node: Any, x: str) -> str:
    g.require(11, "cumsum")
    x = g.op("Reshape", x, [-1]) if node.axis is None else x
    return g.op("CumSum", x, np.array(node.axis or 0, np.int64))


@converts("BatchMatMul")
def _batch_product(g: Builder, node: Any, *names: str) -> str:
    factors = []
    for name, each, is_turned in zip(names, node.inputs, (node.transa, node.transb), strict=True):
        name = g.op("Unsqueeze", name, axes=[2]) if len(each.shape) == 2 else name
        factors.append(g.op("Transpose", name, perm=[0, 2, 1]) if is_turned else name)
    return g.op("MatMul", *factors)


def _refuse_given_noise(g: Builder, node: Any) -> None:
    if node in g.conversion.with_noise:
        raise ValueError("its noise is given. Write the product with that array out")


@converts("Gaussian")
def _gaussian(g: Builder, node: Any, mean: str, ln_var: str) -> str:
    _refuse_given_noise(g, node)
    deviation = g.op("Exp", g.op("Mul", ln_var, 0.5))
    return g.op("Add", mean, g.op("Mul", deviation, g.op("RandomNormalLike", mean)))


@converts("Dropout")
def _dropout(g: Builder, node: Any, x: str) -> str:
    """Only train mode has this node. A runtime would skip ONNX's own."""
    _refuse_given_noise(g, node)
    draws = g.op("RandomUniformLike", x)
    is_kept = g.cast(g.op("Not", g.op("Less", draws, node.dropout_ratio)), g.dtype)
    return g.op("Mul", x, g.op("Mul", is_kept, 1 / (1 - node.dropout_ratio)))


@converts("LeakyReLU")
def _leaky_relu(g: Builder, node: Any, x: str) -> str:
    return g.op("LeakyRelu", x, alpha=float(node.slope))


@converts("Softplus", when=lambda request: request.func.beta != 1)
def _softplus(g: Builder, node: Any, x: str) -> str:
    return g.op("Div", g.op("Softplus", g.op("Mul", x, node.beta)), node.beta)


@converts("Clip", "ClippedReLU")
def _clip(g: Builder, node: Any, x: str) -> str:
    low, high = (0, node.cap) if hasattr(node, "cap") else (node.x_min, node.x_max)
    low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    return g.op("Clip", x, min=low, max=high) if g.opset < 11 else g.op("Clip", x, low, high)


@converts("NormalizeL2")
def _normalize(g: Builder, node: Any, x: str) -> str:
    norm = g.op("ReduceL2", x, axes=[axis % len(g.shape) for axis in node.axis])
    return g.op("Div", x, g.op("Add", norm, node.eps))


@converts("LocalResponseNormalization")
def _across_channels(g: Builder, node: Any, x: str) -> str:
    size = int(node.n) // 2 * 2 + 1
    options = {"alpha": float(node.alpha * size), "beta": float(node.beta), "bias": float(node.k)}
    if len(g.shape) == 4:
        return g.op("LRN", x, size=size, **options)
    images = g.op("LRN", g.op("Reshape", x, [0, 0, -1, 1]), size=size, **options)
    return g.op("Reshape", images, g.op("Shape", x))


def _standardized(g: Builder, x: str, axes: list[int], eps: float) -> str:
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=axes))
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes=axes)
    return g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, eps)))


def _along(g: Builder, node: Any, shape: list[int], *names: str) -> list[str]:
    """The node's last inputs, ready to broadcast against x."""
    found = []
    for name, each in zip(names, node.inputs[-len(names) :], strict=True):
        # AdaIN's ones and zeros are as many as the samples, which may be a free size.
        loose: Any = g.conversion.has_free_sizes and g.conversion.context.implicit_inputs.get(name)
        if type(loose) is chainer.Variable and len(values := np.unique(to_cpu(loose.array))) == 1:
            found.append(g.op("Identity", values[0]))
        else:
            name = name if each.dtype == g.dtype else g.cast(name, g.dtype)
            found.append(g.op("Reshape", name, shape))
    return found


def _widened(g: Builder, node: Any, x: str) -> tuple[str, Any]:
    """A variance does not fit float16. Gives x, and the dtype to return to."""
    dtype, g.dtype = g.dtype, np.result_type("f", *[each.dtype for each in node.inputs])
    return x if dtype == g.dtype else g.cast(x, g.dtype), dtype


def _scaled(g: Builder, x: str, gamma: str, beta: str, dtype: Any) -> str:
    y = g.op("Add", g.op("Mul", x, gamma), beta)
    return y if dtype == g.dtype else g.cast(y, dtype)


def _is_unusual(request: Any) -> bool:
    """Chainer's converter knows one axis, and takes the statistics from the link that has gamma."""
    node, variables = request.func, [each.get_variable_or_none() for each in request.func.inputs]
    if (
        len(variables) < 5
        or tuple(node.key_axis) != (1,)
        or len({v.dtype for v in node.inputs}) > 1
    ):
        return True
    links = [link for _, link in filter(None, map(request.context.get_link, variables[1:3]))]
    own = (getattr(link, "avg_mean", None) is variables[3].array for link in links)
    return not all(own)


@converts("BatchNormalization", "FixedBatchNormalization", when=_is_unusual)
def _batch_norm(g: Builder, node: Any, x: str, *parameters: str) -> str:
    """Without fixed statistics it takes those of each input, not of the example."""
    shape = [size if axis in node.key_axis else 1 for axis, size in enumerate(g.shape)]
    x, dtype = _widened(g, node, x)
    gamma, beta, *fixed = _along(g, node, shape, *parameters)
    if fixed:
        x = g.op("Div", g.op("Sub", x, fixed[0]), g.op("Sqrt", g.op("Add", fixed[1], node.eps)))
    else:
        x = _standardized(g, x, list(node.axis), node.eps)
    return _scaled(g, x, gamma, beta, dtype)


@converts("GroupNormalization")
def _group_norm(g: Builder, node: Any, x: str, *parameters: str) -> str:
    x, dtype = _widened(g, node, x)
    grouped = _standardized(g, g.op("Reshape", x, [0, node.groups, -1]), [2], node.eps)
    gamma, beta = _along(g, node, [-1] + [1] * (len(g.shape) - 2), *parameters)
    return _scaled(g, g.op("Reshape", grouped, g.op("Shape", x)), gamma, beta, dtype)


@converts("LayerNormalization")
def _layer_norm(g: Builder, node: Any, x: str, *parameters: str) -> str:
    x, dtype = _widened(g, node, x)
    gamma, beta = _along(g, node, [-1], *parameters)
    return _scaled(g, _standardized(g, x, [1], node.eps), gamma, beta, dtype)
