"""Softmax over the classes of an array that is (samples, classes, pixels), and its cross-entropy.

Labels are signed integers, (samples, pixels). `weights` has one number for each class, or is None.
"""

import numpy as np

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Arrays, Operator, Specs, Task

OPERATOR = Operator(__name__, {"native": "cpu", "cupy": "cuda"})


def softmax(x: Array) -> Array:
    return _run("softmax", (x,))[0]


def gradient(y: Array, gy: Array) -> Array:
    return _run("softmax_gradient", (y, gy))[0]


def cross_entropy(x: Array, labels: Array, weights: Array, ignored: int) -> Arrays:
    """The softmax, and each pixel's loss in at least float32.

    A label out of range raises on a CPU. A GPU would have to wait for that, so its loss is NaN.
    """
    losses = labels.shape, sum_dtype(x.dtype)
    return _run("cross_entropy", (x, labels, weights), (losses,), ignored)


def counted(labels: Array, ignored: int) -> Array:
    """1 for each label that is not ignored, and else 0."""
    task = Task("counted", device_of(labels), labels.size, ((labels.shape, np.dtype("f4")),))
    return dispatch.run(OPERATOR, task, (labels,), (ignored,))[0]


def cross_entropy_gradient(
    y: Array, labels: Array, weights: Array, ignored: int, factors: Array
) -> Array:
    """From the softmax. `factors` are the gradients of the pixels' losses, or one for all."""
    return _run("cross_entropy_gradient", (y, labels, weights, factors), (), ignored)[0]


def _run(title: str, inputs: tuple[Array, ...], others: Specs = (), *scalars: int) -> Arrays:
    x = inputs[0]
    task = Task(title, device_of(x), x.size, ((x.shape, x.dtype), *others))
    return dispatch.run(OPERATOR, task, inputs, scalars)
