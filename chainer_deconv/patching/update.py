"""An optimizer's loop over its parameters, with weight decay, master weights and loss scaling."""

import itertools
import operator
from typing import Any

import numpy as np
from chainer import Link, Parameter
from chainer.optimizer import GradientMethod, Optimizer
from chainer.optimizer_hooks import WeightDecay

from chainer_deconv.devices import CPU, device_of
from chainer_deconv.graph.guards import Guard, guard_of
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.graph.rules import numbers
from chainer_deconv.operators import channel_sum, update
from chainer_deconv.patching import update_rules
from chainer_deconv.patching.conditions import require, require_floats
from chainer_deconv.patching.table import Row, decline, declining
from chainer_deconv.patching.update_rules import RECIPES, require_columns
from chainer_deconv.patching.update_runs import (
    DECAY,
    OF_HOOKS,
    OF_PARAMETER,
    PARAMETER,
    WITH_RULE,
    are_apart,
    are_few,
    arrays_of,
    gradients_of,
    in_runs,
    require_stock,
)

_LINK = Guard(Link, names=["cleargrads"])
_UPDATE = Guard(GradientMethod, names=["update", "reallocate_cleared_grads"])
_OPTIMIZER = Guard(GradientMethod, names=["call_hook", "check_nan_in_grads"])
_REALLOCATE = GradientMethod.reallocate_cleared_grads

_OF_STEP = operator.attrgetter("t", "hyperparam.__dict__")


def _update_alike(parameters: list[Any]) -> None:
    rules, scale = [parameter.update_rule for parameter in parameters], parameters[0]._loss_scale
    rule = rules[0]
    require(type(rule) in RECIPES and rule.enabled, "it has no kernel here, or is turned off")
    require(not any(OF_HOOKS(rule)), "it has hooks")
    require_stock([*parameters, *rules], PARAMETER, guard_of(type(rule)))
    require(len(set(map(id, rules))) == len(rules), "a parameter comes twice")
    device, masters, copies = device_of(first := parameters[0].array), parameters, []
    gradients = gradients_of(parameters)
    # Chainer divides each gradient as its turn comes, so one that is shared is divided twice.
    require(scale is None or are_apart(gradients), "its gradients share memory")
    with device.current():
        if rule._use_fp32_update and first.dtype == np.float16:
            masters = [_master(parameter) for parameter in parameters]
            copies = [device.empty(parameter.shape, first.dtype) for parameter in parameters]
    # States are new, or a snapshot has left them on the host.
    if rule._state is None or {*map(type, rule._state.values())} - {type(first)}:
        for each, master in zip(rules, masters, strict=True):
            each._init_states(master)
    name, keys, hyperparameters = _recipe(rules, masters[0].dtype)
    columns = [
        arrays_of(masters),
        gradients,
        *[[each._state.get(key) for each in rules] for key in keys],
    ]
    require_columns(columns)
    (divisor,) = numbers(scale or 1)
    if scale is not None and not copies:  # As in Chainer, a program can see the divided gradients.
        update.run("divide", [gradients, gradients], [(divisor,)] * len(rules))
    update.run(name, columns, hyperparameters, 1 / divisor if copies else 1.0, copies)
    for each in rules:
        each.t += 1
    for parameter, copy in zip(parameters, copies, strict=False):
        parameter._set_array(copy)


def _recipe(rules: list[Any], dtype: Any) -> tuple[str, tuple[str, ...], list[tuple[float, ...]]]:
    """Each rule may have its own hyperparameters, but neighbours seldom differ."""
    kernels, hyperparameters = set(), list[tuple[float, ...]]()
    alphas = [vars(each).get("initial_alpha") for each in rules]
    steps = zip(map(_OF_STEP, rules), alphas, strict=True)
    for _, alike in itertools.groupby(steps):
        rule = rules[len(hyperparameters)]
        rule.t += 1
        try:
            name, keys, values = RECIPES[type(rule)](rule, dtype)
        finally:
            rule.t -= 1
        kernels.add((name, keys))
        hyperparameters += [numbers(*values)] * len([*alike])
    require(len(kernels) == 1, "its parameters follow different variants of it")
    return name, keys, hyperparameters


def _master(parameter: Any) -> Any:
    if (rule := parameter.update_rule)._fp32_param is None:
        rule._fp32_param = Parameter(parameter.array.astype(np.float32), name=parameter.name)
    return rule._fp32_param


def _update_all(parameters: list[Any]) -> None:
    if not are_few(parameters):
        parameters = in_runs(parameters, WITH_RULE, _update_alike, None)  # type: ignore[assignment]
    for parameter in parameters:
        parameter.update()


def backpropagate(optimizer: Any, loss: Any, scale: float | None) -> None:
    is_clearing = getattr(optimizer, "_use_cleargrads", True)
    (optimizer.target.cleargrads if is_clearing else optimizer.target.zerograds)()
    loss.backward(loss_scale=scale)


def _fill_gaps(optimizer: Any, parameters: list[Any]) -> list[Any]:
    """Give each a gradient. Chainer's method would walk the whole model to find none missing."""
    is_replaced = getattr(optimizer.reallocate_cleared_grads, "__func__", None) is not _REALLOCATE
    if is_replaced or type(None) in map(type, gradients_of(parameters)):
        optimizer.reallocate_cleared_grads()
    return parameters


def _optimize(
    stock: Any, optimizer: Any, /, lossfun: Any = None, *arguments: Any, **named: Any
) -> None:
    """``GradientMethod.update``, with neighbours that take the same step in one launch."""
    if fault := _UPDATE():
        decline(optimizer, fault)
        return stock(optimizer, lossfun, *arguments, **named)  # type: ignore[no-any-return]
    if lossfun is not None:
        backpropagate(optimizer, lossfun(*arguments, **named), optimizer._loss_scale)
    parameters = _fill_gaps(optimizer, list(optimizer.target.params()))
    optimizer.check_nan_in_grads()
    optimizer.call_hooks("pre")
    optimizer.t += 1
    if optimizer._hookable._pre_update_hooks:  # They may change the model.
        parameters = list(optimizer.target.params())
    if optimizer.is_safe_to_update():
        _update_all(parameters)
    _fill_gaps(optimizer, parameters)
    optimizer.call_hooks("post")
    optimizer.update_loss_scale()


def _call_hook(stock: Any, optimizer: Any, hook: Any) -> None:
    def decay(parameters: list[Any]) -> None:
        require_columns(columns := [gradients_of(parameters), arrays_of(parameters)])
        rate, scale = numbers(hook.rate, parameters[0]._loss_scale or 1)
        update.run("sgd", columns, [(-rate * scale,)] * len(parameters))

    if type(hook) is not WeightDecay or DECAY() or _OPTIMIZER():
        return stock(optimizer, hook)  # type: ignore[no-any-return]
    for parameter in in_runs(
        _fill_gaps(optimizer, list(optimizer.target.params())), OF_PARAMETER, decay, hook
    ):
        hook(parameter.update_rule, parameter)


def _clear_gradients(link: Any) -> None:
    require_stock((), PARAMETER, _LINK)
    for parameter in link.params():
        if (
            type(parameter) is Parameter
            and type(parameter._data[0]) in ARRAYS
            and "cleargrad" not in vars(parameter)
        ):
            parameter._grad = parameter._grad_var = None
            parameter._grad_valid = True
        else:
            parameter.cleargrad()


def _check_gradients(stock: Any, optimizer: Any) -> None:
    if optimizer._loss_scaling_is_dynamic:
        return declining(_sum_gradients)(stock, optimizer)  # type: ignore[no-any-return]
    stock(optimizer)


def _sum_gradients(optimizer: Any) -> None:
    """For dynamic loss scaling. If a sum is finite, so is every term. A GPU is waited for once."""
    require_stock((), _OPTIMIZER)
    totals = []
    for parameter in optimizer.target.params():
        require_floats(gradient := parameter.grad)
        is_slow = gradient.itemsize == 2 and gradient.size >= CPU.small_size  # in NumPy
        if is_slow or not device_of(gradient).is_host:
            totals.append(channel_sum.run(gradient.reshape(1, 1, -1), np.dtype("f8")))
        else:
            require(np.isfinite(gradient).all(), "a gradient is not finite")
    if totals:
        require_floats(*totals)
        with (device := device_of(totals[0])).current():
            found = device.to_host(device.xp.concatenate(totals))
        require(np.isfinite(found).all(), "a gradient is not finite")
    optimizer._loss_scaling_isnan = False


ROWS = [
    *update_rules.ROWS,
    Row(Link, {"cleargrads": declining(_clear_gradients)}),
    Row(GradientMethod, {"update": _optimize, "call_hook": _call_hook}),
    Row(Optimizer, {"check_nan_in_grads": _check_gradients}),
]
