"""NumPy 2 picks a result's type by its operands' types alone. So does CuPy 14.

NumPy 1 looked at values too. A narrow scalar and a Python number gave float64, and a float16 array
grew to fit a large number: now both stay narrow, so that ``float16(1) / 65536`` is 0. And a NumPy
scalar adapted to an array, which it now widens.
"""

import copy
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_deconv.compat.repairs import around

Stock = Callable[..., Any]

_LOSS = "chainer.functions.loss"
_NORMALIZATION = "chainer.functions.normalization"
_POOLING = "chainer.functions.pooling"
_LARGEST_HALF = 65504
_OPTIONS = {"eps", "decay", "rmax", "dmax", "k", "alpha", "beta", "x_min", "x_max"}


@around(
    f"{_LOSS}.cross_covariance:CrossCovariance.forward",
    f"{_LOSS}.decov:DeCov.forward",
    f"{_LOSS}.decov:DeCov.backward",
    f"{_LOSS}.hinge:Hinge.forward",
    f"{_LOSS}.hinge:Hinge.backward",
    f"{_LOSS}.mean_squared_error:MeanSquaredError.forward",
    f"{_LOSS}.triplet:Triplet.forward",
)
def average_losses_in_float32(stock: Stock, node: Any, *groups: Sequence[Any]) -> Any:
    """These divide by a count. `groups` are the inputs, and for a backward pass the gradients."""
    if groups[0][0].dtype != np.float16:
        return stock(node, *groups)
    results = stock(node, *(tuple(map(_widened, group)) for group in groups))
    return _narrowed(results)


@around(
    f"{_POOLING}.average_pooling_2d:AveragePooling2DGrad.forward",
    f"{_POOLING}.average_pooling_nd:AveragePoolingNDGrad.forward",
)
def divide_by_large_windows(stock: Stock, node: Any, gradients: Sequence[Any]) -> Any:
    window = math.prod(node.func.ksize) if hasattr(node, "func") else node.kh * node.kw
    if window <= _LARGEST_HALF or gradients[0].dtype != np.float16:
        return stock(node, gradients)
    twin = copy.copy(node)
    twin.func = copy.copy(getattr(node, "func", node))
    twin._in_dtype = twin.func._in_dtype = np.dtype(np.float32)
    return _narrowed(stock(twin, (_widened(gradients[0]),)))


@around(f"{_LOSS}.softmax_cross_entropy:_SoftmaxCrossEntropyGrad_NoDoubleBackprop.forward")
def keep_cross_entropy_factor(stock: Stock, node: Any, inputs: Sequence[Any]) -> Any:
    """One over the number of labels would be rounded to float16 before the loss scale meets it."""
    if type(node.coeff) is not float or inputs[0].dtype != np.float16:
        return stock(node, inputs)
    node.coeff = np.float32(node.coeff)
    return _narrowed(stock(node, inputs))


@around("chainer._backprop:_backprop_to_all")
def keep_large_loss_scale(stock: Stock, outputs: Any, retain_grad: bool, loss_scale: Any) -> Any:
    """An update rule divides the gradients by it."""
    is_large = loss_scale is not None and loss_scale > _LARGEST_HALF
    return stock(outputs, retain_grad, np.float64(loss_scale) if is_large else loss_scale)


@around("chainer:Variable.__truediv__")
def invert_divisor_in_float64(stock: Stock, x: Any, divisor: Any) -> Any:
    return stock(x, np.float64(divisor) if isinstance(divisor, np.floating) else divisor)


class _WideGradient:
    """A parameter whose gradient is at least float32. It is copied only while it is in use."""

    def __init__(self, parameter: Any) -> None:
        self.parameter, self.device = parameter, parameter.device

    @property
    def grad(self) -> Any:
        return _widened(self.parameter.grad)


@around("chainer.optimizer_hooks.gradient_clipping:_sum_sqnorm_grads")
def clip_by_norm_in_float32(stock: Stock, parameters: Sequence[Any]) -> Any:
    return stock([_WideGradient(each) for each in parameters])


@around("chainer.optimizer_hooks.gradient_lars:GradientLARS.__call__")
def find_lars_rate_in_float32(stock: Stock, hook: Any, rule: Any, parameter: Any) -> Any:
    if parameter.array is None or parameter.grad is None or parameter.dtype != np.float16:
        return stock(hook, rule, parameter)
    chainer = sys.modules["chainer"]
    with chainer.using_device(parameter.device):
        twin = chainer.Variable(_widened(parameter.array), grad=_widened(parameter.grad))
        stock(hook, rule, twin)
        parameter.grad[...] = twin.grad


@around("chainer.reporter:Summary.add")
def sum_reports_in_float64(stock: Stock, summary: Any, value: Any, weight: Any = 1) -> Any:
    return stock(summary, _in_float64(value), _in_float64(weight))


@around("chainer.training.extensions.micro_average:MicroAverage.__call__")
def sum_micro_average_in_float64(stock: Stock, extension: Any, trainer: Any) -> Any:
    for name in "_numerator", "_denominator":
        if hasattr(trainer.observation.get(getattr(extension, f"{name}_key")), "astype"):
            setattr(extension, name, getattr(extension, name) + np.float64(0))
    return stock(extension, trainer)


@around(
    f"{_NORMALIZATION}.batch_normalization:BatchNormalization.__init__",
    f"{_NORMALIZATION}.batch_normalization:FixedBatchNormalization.__init__",
    f"{_NORMALIZATION}.batch_renormalization:BatchRenormalizationFunction.__init__",
    f"{_NORMALIZATION}.decorrelated_batch_normalization:DecorrelatedBatchNormalization.__init__",
    f"{_NORMALIZATION}.layer_normalization:LayerNormalization.__init__",
    f"{_NORMALIZATION}.local_response_normalization:LocalResponseNormalization.__init__",
    "chainer.functions.math.clip:Clip.__init__",
)
def unwrap_numpy_options(stock: Stock, node: Any, *arguments: Any, **named: Any) -> None:
    """As Python numbers, they leave the type of an array alone."""
    stock(node, *arguments, **named)
    for name in vars(node).keys() & _OPTIONS:
        if type(value := getattr(node, name)) is not float:
            setattr(node, name, _unwrapped(value))


@around("chainer.functions.noise.gumbel_softmax:gumbel_softmax")
def unwrap_numpy_temperature(stock: Stock, log_pi: Any, tau: Any = 0.1, axis: int = 1) -> Any:
    return stock(log_pi, _unwrapped(tau), axis)


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


def _widened(array: Any) -> Any:
    return array.astype(np.float32) if getattr(array, "dtype", None) == np.float16 else array


def _narrowed(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each if each is None else each.astype(np.float16, copy=False) for each in arrays)


def _in_float64(value: Any) -> Any:
    if not hasattr(value, "astype") or value.ndim or value.dtype.kind not in "fiub":
        return value
    chainer = sys.modules["chainer"]
    with chainer.using_device(chainer.backend.get_device_from_array(value)):
        return value.astype(np.float64, copy=False)
