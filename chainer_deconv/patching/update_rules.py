"""Chainer's update rules, as lines of rules.h."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from chainer.optimizers.adam import AdamRule
from chainer.optimizers.momentum_sgd import MomentumSGDRule
from chainer.optimizers.rmsprop import RMSpropRule
from chainer.optimizers.sgd import SGDRule

from chainer_deconv.core.dtypes import Dtype, sum_dtype
from chainer_deconv.devices import CPU, device_of, find_device
from chainer_deconv.engine.operator import Arrays
from chainer_deconv.graph.guards import guard_of
from chainer_deconv.graph.rules import numbers
from chainer_deconv.operators import update
from chainer_deconv.patching.conditions import ONE_PASS, TOO_SMALL, require, require_floats
from chainer_deconv.patching.table import Row, decline, declining

Recipe = tuple[str, tuple[str, ...], tuple[Any, ...]]  # a line of rules.h, its states, and its h

_SHAPE = operator.attrgetter("shape")


def _sgd(rule: Any, dtype: Dtype) -> Recipe:
    return "sgd", (), (rule.hyperparam.lr,)


def _momentum_sgd(rule: Any, dtype: Dtype) -> Recipe:
    return "momentum_sgd", ("v",), (rule.hyperparam.lr, rule.hyperparam.momentum)


def _rmsprop(rule: Any, dtype: Dtype) -> Recipe:
    h = rule.hyperparam
    eps, alpha = dtype.type(h.eps), h.alpha
    require(eps, "its eps is zero in the dtype")
    name = "rmsprop_with_eps_inside" if h.eps_inside_sqrt else "rmsprop"
    return name, ("ms",), (h.lr, alpha, 1 - alpha, eps)


def _adam(rule: Any, dtype: Dtype) -> Recipe:
    h = rule.hyperparam
    eps, eta = h.eps, h.eta
    require(sum_dtype(dtype).type(eps) or not eps, "its eps is too small for the dtype")
    bounds = rule.bounds if h.adabound else (-math.inf, math.inf)
    values = (
        rule.alpha_t,
        1 - h.beta1,
        1 - h.beta2,
        eps,
        *bounds,
        1 - eta * h.weight_decay_rate,
        eta,
    )
    return ("amsgrad", ("m", "v", "vhat"), values) if h.amsgrad else ("adam", ("m", "v"), values)


RECIPES: dict[type, Callable[[Any, Dtype], Recipe]] = {
    SGDRule: _sgd,
    MomentumSGDRule: _momentum_sgd,
    RMSpropRule: _rmsprop,
    AdamRule: _adam,
}
# In units of `small_size`. NumPy updates so many numbers while we check and launch.
_LEAST = {SGDRule: 32, MomentumSGDRule: 16}
_LEAST_WITH_ROOTS = 2


def is_small(rule: Any, array: Any) -> bool:
    """Whether Chainer updates it by itself as quickly as we do. On a GPU, it has one kernel too."""
    if type(array) is np.ndarray:
        least = _LEAST.get(type(rule), _LEAST_WITH_ROOTS) * CPU.small_size
    else:
        least = ONE_PASS * device.small_size if (device := find_device(array)) else 0
    return bool(least and array.size < least and array.itemsize > 2)


def require_columns(columns: Sequence[Arrays]) -> None:
    """Parameters, their gradients and their states. Each has one dtype, and the same shapes."""
    require_floats(*(first := [column[0] for column in columns]))
    device, shapes = device_of(first[0]), [*map(_SHAPE, columns[0])]
    require(0 not in itertools.chain(*shapes), "a parameter is empty")
    require(all(each.dtype == first[0].dtype for each in first[2:]), "its states differ in dtype")
    for column in columns:
        require(len({*map(type, column)}) == 1, "an array is missing or elsewhere")
        is_alike = len({*map(device.placement, column)}) == 1
        require(is_alike and device.can_update(column[0]), "an array is strided or unlike the rest")
        require(
            column is columns[0] or [*map(_SHAPE, column)] == shapes,
            "an array does not fit its parameter",
        )


def _update_core(kind: type) -> Row:
    """For a rule that has hooks, or is called by itself."""

    @declining
    def large(rule: Any, parameter: Any) -> None:
        require(not (fault := guard_of(type(rule))()), str(fault))
        if (gradient := parameter.grad) is not None:
            name, keys, values = RECIPES[kind](rule, parameter.dtype)
            columns = [[each] for each in (parameter.array, gradient, *map(rule.state.get, keys))]
            require_columns(columns)
            update.run(name, columns, [numbers(*values)])

    def update_core_cpu(stock: Any, rule: Any, param: Any) -> Any:
        if type(array := param._data[0]) is np.ndarray and not is_small(rule, array):
            return large(stock, rule, param)
        decline(rule, TOO_SMALL)  # Raising would cost a tenth of such an update.
        return stock(rule, param)

    return Row(kind, {"update_core_cpu": update_core_cpu})


ROWS = [*map(_update_core, RECIPES)]
