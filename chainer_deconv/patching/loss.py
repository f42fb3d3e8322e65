"""Softmax and the losses of maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.activation.softmax import Softmax
from chainer.functions.loss import softmax_cross_entropy
from chainer.functions.loss.mean_absolute_error import MeanAbsoluteError
from chainer.functions.loss.mean_squared_error import MeanSquaredError

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import CPU
from chainer_deconv.operators import channel_sum, pointwise, softmax
from chainer_deconv.patching.table import (
    ANYWHERE,
    BACKWARD,
    ON_CPU,
    SHORTEST_ROW,
    Row,
    declining,
    fused_backward,
    require,
    require_host_floats,
    require_rows,
    require_size,
)

Arrays = Sequence[Array]


def _as_map(x: Array, axis: Any = 1) -> Array:
    """As (samples, classes, pixels)."""
    require_size(x.size, 2 * CPU.small_size)
    require_host_floats(x)
    require(isinstance(axis, int) and -x.ndim <= axis < x.ndim, "its axis is unusual")
    pixels = math.prod(x.shape[axis % x.ndim + 1 :])
    require(pixels >= 2 * SHORTEST_ROW, "it has too few pixels for each class")
    return x.reshape(-1, x.shape[axis], pixels)


@declining
def _softmax(node: Any, inputs: Arrays) -> Arrays:
    (x,) = inputs
    y = softmax.softmax(_as_map(x, node.axis))
    node.retain_outputs((0,))
    return (y.reshape(x.shape),)


@fused_backward
def _softmax_backward(node: Any, y: Array, gy: Array) -> Arrays:
    return (softmax.gradient(_as_map(y, node.axis), _as_map(gy, node.axis)).reshape(y.shape),)


def _labels(node: Any, x: Array, t: Array) -> tuple[Array, Array, int]:
    """The labels, the classes' weights and the ignored label."""
    require(type(t) is np.ndarray and t.shape == x.shape[:1] + x.shape[2:], "it has soft targets")
    require(isinstance(node.ignore_label, int | np.integer), "its ignore_label is not an integer")
    if node.class_weight is not None:
        require_host_floats(node.class_weight)
    return t.reshape(len(t), -1), node.class_weight, int(node.ignore_label)


@declining
def _cross_entropy(node: Any, inputs: Arrays) -> Arrays:
    x, t = inputs
    y, losses = softmax.cross_entropy(_as_map(x), *_labels(node, x, t))
    node.retain_inputs((0, 1))
    if node.cache_score:
        node.y = y.reshape(x.shape)
    if node.reduce != "mean":
        return (losses.reshape(t.shape).astype(x.dtype, copy=False),)
    # As in Chainer, counting gives a NumPy number, which keeps the factor out of float16.
    count = np.int64(np.count_nonzero(t != node.ignore_label)) if node.normalize else len(x)
    node._coeff = 1.0 / max(count, 1)
    return (np.array(float(losses.sum()) * node._coeff, x.dtype),)


@declining
def _cross_entropy_gradient(node: Any, inputs: Arrays) -> Arrays:
    x, t, gloss = inputs
    scores, (labels, weights, ignored) = _as_map(x), _labels(node, x, t)
    y = softmax.softmax(scores) if node.y is None else _as_map(node.y)
    factors = gloss.reshape(labels.shape) if node.coeff is None else float(gloss) * node.coeff
    factors = np.broadcast_to(factors, labels.shape)
    return (softmax.cross_entropy_gradient(y, labels, weights, ignored, factors).reshape(x.shape),)


def _require_pair(first: Array, second: Array) -> None:
    require_size(first.size, CPU.small_size * (1 if first.itemsize == 2 else 8))
    require_host_floats(first, second)
    require_rows(first, second)
    require((first.shape, first.dtype) == (second.shape, second.dtype), "its arrays differ")


def _mean(formula: str, *arrays: Array) -> Array:
    dtype = arrays[0].dtype
    terms = pointwise.run(formula, *arrays, dtype=sum_dtype(dtype)).reshape(1, 1, -1)
    return np.array(channel_sum.run(terms, np.dtype("f8"))[0] / terms.size, dtype)


def _both_ways(node: Any, gradient: Array) -> Arrays:
    """Targets seldom need one."""
    return gradient, pointwise.run("negate", gradient) if node.inputs[1].requires_grad else None


@declining
def _absolute_error(node: Any, inputs: Arrays) -> Arrays:
    _require_pair(*inputs)
    node.diff = pointwise.run("subtract", *inputs)
    return (_mean("absolute", node.diff),)


@fused_backward
def _absolute_error_backward(node: Any, gy: Array) -> Arrays:
    _require_pair(node.diff, node.diff)
    factor, dtype = np.array(float(gy) / node.diff.size, sum_dtype(gy.dtype)), node.diff.dtype
    return _both_ways(node, pointwise.run("absolute_gradient", factor, node.diff, dtype=dtype))


@declining
def _squared_error(node: Any, inputs: Arrays) -> Arrays:
    _require_pair(*inputs)
    loss = _mean("squared_error", *inputs)
    node.retain_inputs((0, 1))
    return (loss,)


@fused_backward
def _squared_error_backward(node: Any, first: Array, second: Array, gy: Array) -> Arrays:
    _require_pair(first, second)
    factor = 2 * float(gy) / first.size
    return _both_ways(node, pointwise.run("squared_error_gradient", first, second, scalar=factor))


_CrossEntropyGradient = softmax_cross_entropy._SoftmaxCrossEntropyGrad_NoDoubleBackprop

ROWS = [
    Row(Softmax, ANYWHERE, _softmax),
    Row(Softmax, BACKWARD, _softmax_backward),
    Row(softmax_cross_entropy.SoftmaxCrossEntropy, ON_CPU, _cross_entropy),
    Row(_CrossEntropyGradient, ANYWHERE, _cross_entropy_gradient),
    Row(MeanAbsoluteError, ON_CPU, _absolute_error),
    Row(MeanAbsoluteError, BACKWARD, _absolute_error_backward),
    Row(MeanSquaredError, ANYWHERE, _squared_error),
    Row(MeanSquaredError, BACKWARD, _squared_error_backward),
]
