"""Chainer's update rules, as lines of rules.h."""

import math
import operator
from collections.abc import Callable
from typing import Any

from chainer.optimizers.adam import AdamRule
from chainer.optimizers.momentum_sgd import MomentumSGDRule
from chainer.optimizers.rmsprop import RMSpropRule
from chainer.optimizers.sgd import SGDRule

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.operators import update
from chainer_deconv.patching.table import (
    TOO_SMALL,
    Row,
    decline,
    declining,
    numbers,
    require,
    require_floats,
)

Tensor = tuple[Array, ...]  # a parameter, its gradient and its states
Recipe = tuple[str, tuple[str, ...], tuple[Any, ...]]  # a line of rules.h, its states, and its h

_SHAPE, _DTYPE = map(operator.attrgetter, ("shape", "dtype"))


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
        1 - h.beta1,
        1 - h.beta2,
        rule.alpha_t,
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
# In small sizes. The fewer passes Chainer makes, the larger an array must be for our kernel to win.
LEAST_SIZES = {SGDRule: 8, MomentumSGDRule: 8, RMSpropRule: 0.5, AdamRule: 0.5}


def require_tensors(tensors: list[Tensor]) -> None:
    """The arrays of each have one shape, and each place has one dtype."""
    first = tensors[0]
    require_floats(*first)
    dtypes, can_update = [array.dtype for array in first], device_of(first[0]).can_update
    require(dtypes[2:] == dtypes[:1] * len(dtypes[2:]), "its states differ in dtype")
    shapes = [arrays[0].shape for arrays in tensors]
    for arrays, dtype in zip(zip(*tensors, strict=True), dtypes, strict=True):
        require(all(map(can_update, arrays)), "an array is elsewhere, strided or read-only")
        fits = [*map(_SHAPE, arrays)] == shapes and {*map(_DTYPE, arrays)} == {dtype}
        require(fits, "a gradient or a state does not fit its parameter")


def _update_core(kind: type) -> Row:
    """For a rule that has hooks, or is called by itself."""

    def update_core_cpu(rule: Any, parameter: Any) -> Any:
        if (gradient := parameter.grad) is None:
            return None
        if gradient.itemsize > 2 and gradient.size < LEAST_SIZES[kind] * CPU.small_size:
            return decline(rule, TOO_SMALL)  # Raising would cost a tenth of such an update.
        name, keys, values = RECIPES[kind](rule, parameter.dtype)
        require_tensors(tensors := [(parameter.array, gradient, *map(rule.state.get, keys))])
        return update.run(name, tensors, numbers(*values))

    return Row(kind, ("update_core_cpu",), declining(update_core_cpu))


ROWS = [*map(_update_core, RECIPES)]
