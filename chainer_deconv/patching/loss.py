"""Softmax and the losses of maps."""

import math
from typing import Any

import chainer
import numpy as np
from chainer.functions.activation.softmax import Softmax
from chainer.functions.loss import softmax_cross_entropy
from chainer.functions.loss.mean_absolute_error import MeanAbsoluteError
from chainer.functions.loss.mean_squared_error import MeanSquaredError

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import channel_sum, pointwise, softmax
from chainer_deconv.patching.conditions import (
    SUMMED_ROW,
    require,
    require_floats,
    require_long,
    require_rows,
    require_size,
)
from chainer_deconv.patching.table import layer


def _as_map(x: Array, axis: Any = 1) -> Array:
    """As (samples, classes, pixels)."""
    require_size(x)
    require_floats(x)
    require(isinstance(axis, int) and -x.ndim <= axis < x.ndim, "its axis is unusual")
    pixels = math.prod(x.shape[axis % x.ndim + 1 :])
    require_long(x, pixels, SUMMED_ROW)
    return x.reshape(-1, x.shape[axis], pixels)


def _softmax(node: Node, x: Array) -> Arrays:
    y = softmax.softmax(_as_map(x, node.axis))
    node.retain(outputs=(0,))
    return (y.reshape(x.shape),)


def _softmax_backward(node: Any, y: Array, gy: Array) -> Arrays:
    return (softmax.gradient(_as_map(y, node.axis), _as_map(gy, node.axis)).reshape(y.shape),)


def _labels(node: Any, x: Array, t: Array) -> tuple[Array, Array, int]:
    """The labels, the classes' weights and the ignored label."""
    require(t.dtype.kind == "i" and t.shape == x.shape[:1] + x.shape[2:], "it has soft targets")
    require(type(t) is type(x) and device_of(t) is device_of(x), "its labels are elsewhere")
    require(isinstance(node.ignore_label, int | np.integer), "its ignore_label is not an integer")
    if node.class_weight is not None:
        require_floats(x, node.class_weight)
        require(node.class_weight.shape == x.shape[1:2], "its weights do not fit the classes")
    return t.reshape(len(t), -1), node.class_weight, int(node.ignore_label)


def _total(terms: Array) -> Array:
    return channel_sum.run(terms.reshape(1, 1, -1), np.dtype("f8")).reshape(())


def _cross_entropy(node: Node, x: Array, t: Array) -> Arrays:
    require(device_of(x).is_host or not chainer.is_debug(), "debug mode checks the labels")
    scores, (labels, weights, ignored) = _as_map(x), _labels(node, x, t)
    y, losses = softmax.cross_entropy(scores, labels, weights, ignored)
    node.retain((0, 1))
    if node.cache_score:
        node.y = y.reshape(x.shape)
    if node.reduce != "mean":
        losses = losses if losses.dtype == x.dtype else pointwise.run("copy", losses, dtype=x.dtype)
        return (losses.reshape(t.shape),)
    # As in Chainer, the factor is no Python number, which keeps it out of float16.
    total = _total(losses)
    if node.normalize:
        node._coeff = pointwise.run("inverse_count", _total(softmax.counted(labels, ignored)))
    else:
        node._coeff = pointwise.run("constant", total, scalar=1 / len(x))
    return (pointwise.run("multiply", total, node._coeff, dtype=x.dtype),)


def _cross_entropy_gradient(node: Node, x: Array, t: Array, gloss: Array) -> Arrays:
    scores, (labels, weights, ignored) = _as_map(x), _labels(node, x, t)
    y = softmax.softmax(scores) if node.y is None else _as_map(node.y)
    share, wide = (
        getattr(node, "coeff" if node.kind is _CrossEntropyGradient else "_coeff"),
        sum_dtype(x.dtype),
    )
    if share is None:
        factors = gloss.reshape(labels.shape)
    elif isinstance(share, float | np.floating):
        factors = pointwise.run("multiply_scalar", gloss, scalar=float(share), dtype=wide)
    else:
        factors = pointwise.run("multiply", gloss, share, dtype=wide)
    return (softmax.cross_entropy_gradient(y, labels, weights, ignored, factors).reshape(x.shape),)


def _require_pair(first: Array, second: Array) -> None:
    require_size(first)
    require_floats(first, second)
    require_rows(first, second)
    require((first.shape, first.dtype) == (second.shape, second.dtype), "its arrays differ")


def _mean(formula: str, *arrays: Array) -> Array:
    dtype = arrays[0].dtype
    terms = pointwise.run(formula, *arrays, dtype=sum_dtype(dtype))
    return pointwise.run("multiply_scalar", _total(terms), scalar=1 / terms.size, dtype=dtype)


def _both_ways(node: Node, gradient: Array) -> Arrays:
    """Targets seldom need one."""
    return gradient, pointwise.run("negate", gradient) if node.inputs[1].is_wanted else None


def _absolute_error(node: Node, *inputs: Array) -> Arrays:
    _require_pair(*inputs)
    node.diff = pointwise.run("subtract", *inputs)
    return (_mean("absolute", node.diff),)


def _absolute_error_backward(node: Node, gy: Array) -> Arrays:
    _require_pair(node.diff, node.diff)
    gradient = pointwise.run("absolute_gradient", gy, node.diff, scalar=1 / node.diff.size)
    return _both_ways(node, gradient)


def _squared_error(node: Node, *inputs: Array) -> Arrays:
    _require_pair(*inputs)
    node.retain((0, 1))
    return (_mean("squared_error", *inputs),)


def _squared_error_backward(node: Node, first: Array, second: Array, gy: Array) -> Arrays:
    _require_pair(first, second)
    gradient = pointwise.run("squared_error_gradient", gy, first, second, scalar=2 / first.size)
    return _both_ways(node, gradient)


_CrossEntropyGradient = softmax_cross_entropy._SoftmaxCrossEntropyGrad_NoDoubleBackprop

ROWS = [
    layer(Softmax, _softmax, _softmax_backward, "axis"),
    layer(
        softmax_cross_entropy.SoftmaxCrossEntropy,
        _cross_entropy,
        lambda node, *arrays: (*_cross_entropy_gradient(node, *arrays), None),
        "normalize cache_score ignore_label reduce",
        held="class_weight",
        saved="class_weight y _coeff",
        by_nodes=True,
    ),
    layer(
        _CrossEntropyGradient,
        _cross_entropy_gradient,
        None,
        "ignore_label",
        held="class_weight y coeff",
    ),
    layer(MeanAbsoluteError, _absolute_error, _absolute_error_backward, saved="diff"),
    layer(MeanSquaredError, _squared_error, _squared_error_backward),
]
