"""Optimizers' update rules, weight decay, master weights and loss scaling."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from chainer.optimizer import Optimizer, UpdateRule
from chainer.optimizer_hooks import WeightDecay
from chainer.optimizers.adam import AdamRule
from chainer.optimizers.momentum_sgd import MomentumSGDRule
from chainer.optimizers.rmsprop import RMSpropRule
from chainer.optimizers.sgd import SGDRule

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.devices import CPU
from chainer_deconv.operators import channel_sum, update
from chainer_deconv.patching.table import (
    TOO_SMALL,
    Row,
    decline,
    declining,
    require,
    require_host_floats,
    require_size,
)

Recipe = tuple[str, tuple[str, ...], tuple[Any, ...]]  # a line of rules.h, its states, and its h


def _sgd(rule: Any, dtype: Dtype) -> Recipe:
    return "sgd", (), (rule.hyperparam.lr,)


def _momentum_sgd(rule: Any, dtype: Dtype) -> Recipe:
    return "momentum_sgd", ("v",), (rule.hyperparam.lr, rule.hyperparam.momentum)


def _rmsprop(rule: Any, dtype: Dtype) -> Recipe:
    h = rule.hyperparam
    eps, alpha = dtype.type(h.eps), h.alpha
    require(eps or not h.eps, "its eps is too small for the dtype")
    name = "rmsprop_with_eps_inside" if h.eps_inside_sqrt else "rmsprop"
    return name, ("ms",), (h.lr, alpha, 1 - alpha, eps)


def _adam(rule: Any, dtype: Dtype) -> Recipe:
    h = rule.hyperparam
    eps, eta = h.eps, h.eta
    require(sum_dtype(dtype).type(eps) or not eps, "its eps is too small for the dtype")
    bounds = rule.bounds if h.adabound else (-math.inf, math.inf)
    values = (
        1 - h.beta1,
        1 - h.beta2,
        rule.alpha_t,
        eps,
        *bounds,
        1 - eta * h.weight_decay_rate,
        eta,
    )
    return ("amsgrad", ("m", "v", "vhat"), values) if h.amsgrad else ("adam", ("m", "v"), values)


_RECIPES: dict[type, Callable[[Any, Dtype], Recipe]] = {
    SGDRule: _sgd,
    MomentumSGDRule: _momentum_sgd,
    RMSpropRule: _rmsprop,
    AdamRule: _adam,
}
# In small sizes. The fewer passes Chainer makes, the larger an array must be for our kernel to win.
_LEAST_SIZES = {SGDRule: 8, MomentumSGDRule: 4, RMSpropRule: 0.5, AdamRule: 0}


def _step(kind: type, rule: Any, array: Array, gradient: Array, *others: Any) -> None:
    require_host_floats(array, gradient)
    name, keys, values = _RECIPES[kind](rule, array.dtype)
    require_host_floats(*(states := [rule.state.get(key) for key in keys]))
    update.run(name, array, gradient, states, _numbers(*values), *others)


def _numbers(*values: Any) -> tuple[float, ...]:
    for value in values:
        require(isinstance(value, float | int | np.number), "a hyperparameter is not a number")
    return tuple(map(float, values))


def _update_core(kind: type) -> Row:
    def update_core_cpu(rule: Any, parameter: Any) -> Any:
        if (gradient := parameter.grad) is None:
            return None
        if gradient.itemsize > 2 and gradient.size < _LEAST_SIZES[kind] * CPU.small_size:
            return decline(rule, TOO_SMALL)  # Raising would cost a tenth of such an update.
        return _step(kind, rule, parameter.array, gradient)

    return Row(kind, ("update_core_cpu",), declining(update_core_cpu))


@declining
def _update(rule: Any, parameter: Any) -> Any:
    """The whole of a plain update. Any other comes back to us at ``update_core_cpu``."""
    array, scale, hooks = parameter._data[0], parameter._loss_scale, rule._hookable
    if (
        type(rule) not in _RECIPES
        or type(array) is not np.ndarray
        or rule._state is None
        or hooks._pre_update_hooks
        or hooks._post_update_hooks
    ):
        return NotImplemented
    if not (rule._use_fp32_update and array.dtype == np.float16):
        # Chainer divides the gradient in place, where a program may look at it afterwards.
        is_on_host = all(type(each) is np.ndarray for each in rule._state.values())
        return rule.update_core_cpu(parameter) if scale is None and is_on_host else NotImplemented
    if rule._fp32_param is None:
        return NotImplemented
    narrow, factor = CPU.empty(array.shape, array.dtype), 1 / float(scale or 1)
    _step(type(rule), rule, rule._fp32_param.array, parameter.grad, factor, narrow)
    parameter.array = narrow
    return None


@declining
def _decay(hook: Any, rule: Any, parameter: Any) -> None:
    array, gradient = parameter.array, parameter.grad
    if array is not None and gradient is not None:
        require_size(array.size, CPU.small_size * (1 if array.itemsize == 2 else 8))
        require_host_floats(array, gradient)
        (rate,), scale = _numbers(hook.rate), float(parameter._loss_scale or 1)
        update.run("sgd", gradient, array, (), (-rate * scale,))


@declining
def _check_gradients(optimizer: Any) -> Any:
    """For dynamic loss scaling. A sum of float16 is finite if every term is."""
    if not optimizer._loss_scaling_is_dynamic:
        return NotImplemented
    for parameter in optimizer.target.params():
        require_host_floats(gradient := parameter.grad)
        if gradient.dtype == np.float16 and gradient.size >= CPU.small_size:
            gradient = channel_sum.run(gradient.reshape(1, 1, -1), np.dtype("f8"))
        require(np.isfinite(gradient).all(), "a gradient is not finite")
    optimizer._loss_scaling_isnan = False
    return None


ROWS = [
    *map(_update_core, _RECIPES),
    Row(UpdateRule, ("_UpdateRule__update",), _update),
    Row(WeightDecay, ("__call__",), _decay),
    Row(Optimizer, ("check_nan_in_grads",), _check_gradients),
]
