"""Converters of activations and normalisations."""

from typing import Any

import numpy as np

from chainer_deconv.exporting.builder import Builder, converts


@converts("PReLUFunction")
def _prelu(g: Builder, node: Any, x: str, W: str) -> str:
    """ONNX aligns the slopes with the last axes, and Chainer with those after the first."""
    shape = node.inputs[1].shape
    return g.op("PRelu", x, g.op("Reshape", W, [*shape] + [1] * (len(g.shape) - 1 - len(shape))))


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
    pairs = zip(names, node.inputs[-len(names) :], strict=True)
    cast = [name if each.dtype == g.dtype else g.cast(name, g.dtype) for name, each in pairs]
    return [g.op("Reshape", name, shape) for name in cast]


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
    gamma, beta, *fixed = _along(g, node, shape, *parameters)
    if fixed:
        x = g.op("Div", g.op("Sub", x, fixed[0]), g.op("Sqrt", g.op("Add", fixed[1], node.eps)))
    else:
        x = _standardized(g, x, list(node.axis), node.eps)
    return g.op("Add", g.op("Mul", x, gamma), beta)


@converts("GroupNormalization")
def _group_norm(g: Builder, node: Any, x: str, *parameters: str) -> str:
    grouped = _standardized(g, g.op("Reshape", x, [0, node.groups, -1]), [2], node.eps)
    gamma, beta = _along(g, node, [-1] + [1] * (len(g.shape) - 2), *parameters)
    return g.op("Add", g.op("Mul", g.op("Reshape", grouped, g.op("Shape", x)), gamma), beta)
