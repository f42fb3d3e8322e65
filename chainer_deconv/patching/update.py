"""An optimizer's loop over its parameters, with weight decay, master weights and loss scaling."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from chainer import Link, Parameter
from chainer.optimizer import GradientMethod, Optimizer
from chainer.optimizer_hooks import WeightDecay

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import CPU, device_of, find_device
from chainer_deconv.graph.quick import ARRAYS, gradient_of
from chainer_deconv.operators import channel_sum, update
from chainer_deconv.patching import update_rules
from chainer_deconv.patching.table import (
    Row,
    declining,
    numbers,
    require,
    require_floats,
)
from chainer_deconv.patching.update_rules import (
    LEAST_SIZES,
    RECIPES,
    require_columns,
)

_SCALES = type(None), int, float, np.number
_FEW = 6  # Chainer updates fewer small parameters before a launch for all is prepared.


_FACTS = "__class__", "_layout", "_loss_scale"
_HOOKS = "_hookable._pre_update_hooks", "_hookable._post_update_hooks"
_RULE_FACTS = "__class__", "enabled", "t", "hyperparam.__dict__", "_use_fp32_update", *_HOOKS
_OF_PARAMETER = operator.attrgetter(*_FACTS)
_WITH_RULE = operator.attrgetter(
    *_FACTS, "update_rule._state.__class__", *[f"update_rule.{name}" for name in _RULE_FACTS]
)


def _arrays(parameters: list[Any]) -> list[Array]:
    return [parameter._data[0] for parameter in parameters]


def _gradients(parameters: list[Any]) -> list[Array]:
    """As `gradient_of`, without a call for each."""
    return [p._grad if p._grad_var is None else p._grad_var._data[0] for p in parameters]


def _runs(parameters: list[Any], facts: Iterable[Any]) -> list[list[Any]]:
    """Of neighbours with equal facts and placements. Usually there is one, and no Python runs."""
    try:
        placement = device_of(parameters[0]._data[0]).placement
        found = zip(
            facts,
            map(placement, _arrays(parameters)),
            map(placement, _gradients(parameters)),
            strict=True,
        )
        lengths = [len([*run]) for _, run in itertools.groupby(found)]
    except (AttributeError, IndexError, ValueError):  # Some are of another kind.
        lengths = [1] * len(parameters)
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [parameters[first:stop] for first, stop in edges]


def _grouped(runs: list[list[Any]], key_of: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    """By key, dtype, loss scale and device. Those that Chainer must handle are under None."""
    groups: dict[Any, list[Any]] = collections.defaultdict(list)
    for run in runs:
        parameter, key = run[0], None
        array, scale = parameter._data[0], parameter._loss_scale
        device = type(parameter) is Parameter and parameter._layout is None and find_device(array)
        is_plain = device and device.can_update(array) and device.can_update(gradient_of(parameter))
        if is_plain and isinstance(scale, _SCALES) and (own := key_of(parameter)):
            key = own, array.dtype, scale, device
        groups[key] += run
    return groups


def _rule_key(parameter: Any) -> Any:
    """Parameters with equal keys take the same step."""
    rule = parameter.update_rule
    if type(rule) not in RECIPES or not rule.enabled:
        return None
    if rule._hookable._pre_update_hooks or rule._hookable._post_update_hooks:
        return None
    own = vars(rule.hyperparam)
    hyperparameters = own["_parent"] if len(own) == 1 else rule.hyperparam
    alpha, is_new = vars(rule).get("initial_alpha"), rule._state is None
    return type(rule), hyperparameters, int(rule.t), rule._use_fp32_update, alpha, is_new


@declining
def _update_alike(rule: Any, parameters: list[Any]) -> None:
    """`rule` is the first one's."""
    rules, scale = [parameter.update_rule for parameter in parameters], parameters[0]._loss_scale
    require(len(set(map(id, rules))) == len(rules), "a parameter comes twice")
    device, masters, copies = device_of(first := parameters[0].array), parameters, []
    with device.current():
        if rule._use_fp32_update and first.dtype == np.float16:
            masters = [_master(parameter) for parameter in parameters]
            copies = [device.empty(parameter.shape, first.dtype) for parameter in parameters]
    # States are new, or a snapshot has left them on the host.
    if rule._state is None or {*map(type, rule._state.values())} - {type(first)}:
        for each, master in zip(rules, masters, strict=True):
            each._init_states(master)
    name, keys, values = RECIPES[type(rule)](_one_step_on(rule), masters[0].dtype)
    columns = [_arrays(masters), gradients := _gradients(parameters)]
    columns += [[each._state.get(key) for each in rules] for key in keys]
    require_columns(columns)
    hyperparameters, (divisor,) = numbers(*values), numbers(scale or 1)
    if scale is not None and not copies:  # As in Chainer, a program can see the divided gradients.
        update.run("divide", [gradients, gradients], (divisor,))
    update.run(name, columns, hyperparameters, 1 / divisor if copies else 1.0, copies)
    for each in rules:
        each.t += 1
    for parameter, copy in zip(parameters, copies, strict=False):
        parameter._set_array(copy)


def _master(parameter: Any) -> Any:
    if (rule := parameter.update_rule)._fp32_param is None:
        rule._fp32_param = Parameter(parameter.array.astype(np.float32), name=parameter.name)
    return rule._fp32_param


def _one_step_on(rule: Any) -> Any:
    ahead = object.__new__(type(rule))
    vars(ahead).update(vars(rule), t=rule.t + 1)
    return ahead


def _is_small(parameter: Any) -> bool:
    least = LEAST_SIZES.get(type(parameter.update_rule), 0) * CPU.small_size
    return CPU.is_plain(array := parameter._data[0]) and array.size < least


def _update_all(parameters: list[Any]) -> None:
    are_few = len(parameters) < _FEW and all(map(_is_small, parameters))
    alphas = [getattr(parameter.update_rule, "initial_alpha", None) for parameter in parameters]
    runs = _runs(parameters, zip(map(_WITH_RULE, parameters), alphas, strict=True))
    for key, group in ({None: parameters} if are_few else _grouped(runs, _rule_key)).items():
        if key is None or _update_alike(group[0].update_rule, group) is NotImplemented:
            for parameter in group:
                parameter.update()


def backpropagate(optimizer: Any, loss: Any, scale: float | None) -> None:
    is_clearing = getattr(optimizer, "_use_cleargrads", True)
    (optimizer.target.cleargrads if is_clearing else optimizer.target.zerograds)()
    loss.backward(loss_scale=scale)


def _fill_gaps(optimizer: Any, parameters: list[Any]) -> None:
    """Give each a gradient. Chainer's method would walk the whole model to find none missing."""
    if type(None) in map(type, _gradients(parameters)):
        optimizer.reallocate_cleared_grads()


def _optimize(optimizer: Any, /, lossfun: Any = None, *arguments: Any, **named: Any) -> None:
    """``GradientMethod.update``, with parameters that take the same step in one launch."""
    if lossfun is not None:
        backpropagate(optimizer, lossfun(*arguments, **named), optimizer._loss_scale)
    _fill_gaps(optimizer, parameters := list(optimizer.target.params()))
    optimizer.check_nan_in_grads()
    optimizer.call_hooks("pre")
    optimizer.t += 1
    if optimizer.is_safe_to_update():
        _update_all(parameters)
    _fill_gaps(optimizer, parameters)
    optimizer.call_hooks("post")
    optimizer.update_loss_scale()


@declining
def _decay_alike(hook: Any, parameters: list[Any]) -> None:
    require_columns(columns := [_gradients(parameters), _arrays(parameters)])
    rate, scale = numbers(hook.rate, parameters[0]._loss_scale or 1)
    update.run("sgd", columns, (-rate * scale,))


def _call_hook(optimizer: Any, hook: Any) -> Any:
    if type(hook) is not WeightDecay:
        return NotImplemented
    _fill_gaps(optimizer, parameters := list(optimizer.target.params()))
    runs = _runs(parameters, map(_OF_PARAMETER, parameters))
    for key, group in _grouped(runs, lambda _: True).items():
        if key is None or _decay_alike(hook, group) is NotImplemented:
            for parameter in group:
                hook(parameter.update_rule, parameter)
    return None


def _clear_gradients(link: Any) -> None:
    for parameter in link.params():
        if type(parameter) is Parameter and type(parameter._data[0]) in ARRAYS:
            parameter._grad = parameter._grad_var = None
            parameter._grad_valid = True
        else:
            parameter.cleargrad()


@declining
def _check_gradients(optimizer: Any) -> Any:
    """For dynamic loss scaling. If a sum is finite, so is every term. A GPU is waited for once."""
    if not optimizer._loss_scaling_is_dynamic:
        return NotImplemented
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
    return None


ROWS = [
    *update_rules.ROWS,
    Row(Link, ("cleargrads",), _clear_gradients),
    Row(GradientMethod, ("update",), _optimize),
    Row(GradientMethod, ("call_hook",), _call_hook),
    Row(Optimizer, ("check_nan_in_grads",), _check_gradients),
]
