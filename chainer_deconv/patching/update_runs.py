"""Find the runs of parameters that one launch can update, as if Chainer took them in turn."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from chainer import Parameter
from chainer.optimizer_hooks import WeightDecay

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.devices import device_of, find_device
from chainer_deconv.graph.guards import Guard, guard_of
from chainer_deconv.graph.quick import gradient_of
from chainer_deconv.patching.conditions import TOO_SMALL, require, require_floats
from chainer_deconv.patching.table import decline
from chainer_deconv.patching.update_rules import RECIPES, is_small

_SCALES = type(None), int, float, np.number
_FEW = 4  # Chainer updates fewer small parameters before a launch for all is prepared.
_STOCK = {Parameter, WeightDecay, *RECIPES}

PARAMETER = Guard(Parameter, names=("update", "cleargrad", "grad", "array", "data"))
DECAY = Guard(WeightDecay)
_METHODS = frozenset(("update", "update_core", "update_core_cpu", "update_core_gpu", "cleargrad"))

_FACTS = "__class__", "_layout", "_loss_scale"
_HOOKS = "_hookable._pre_update_hooks", "_hookable._post_update_hooks"
_RULE_FACTS = "__class__", "enabled", "_use_fp32_update", "_state.__class__", *_HOOKS
OF_PARAMETER = operator.attrgetter(*_FACTS)
WITH_RULE = operator.attrgetter(*_FACTS, *[f"update_rule.{name}" for name in _RULE_FACTS])
OF_HOOKS = operator.attrgetter(*_HOOKS)
_OF_KIND = operator.attrgetter(*[f"update_rule.{name}" for name in ("enabled", *_HOOKS)])


def arrays_of(parameters: list[Any]) -> list[Array]:
    return [parameter._data[0] for parameter in parameters]


def gradients_of(parameters: list[Any]) -> list[Array]:
    """As `gradient_of`, without a call for each."""
    return [p._grad if p._grad_var is None else p._grad_var._data[0] for p in parameters]


def are_few(parameters: list[Any]) -> bool:
    return len(parameters) < _FEW and all(is_small(p.update_rule, p._data[0]) for p in parameters)


def in_runs(
    parameters: list[Any],
    facts: Callable[[Any], Any],
    together: Callable[[list[Any]], None],
    owner: Any,
) -> Iterator[Any]:
    """Update neighbours with equal facts together, in order. It yields those that Chainer must."""
    parameters = _gathered(parameters)
    try:
        placement = device_of(parameters[0]._data[0]).placement
        columns = map(placement, arrays_of(parameters)), map(placement, gradients_of(parameters))
        found = zip(map(facts, parameters), *columns, strict=True)
        lengths = [len([*run]) for _, run in itertools.groupby(found)]
    except (AttributeError, IndexError, ValueError):  # Some are of another kind.
        lengths = [1] * len(parameters)
    for first, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        parameter, run = parameters[first], parameters[first:stop]
        if type(parameter._data[0]) is np.ndarray and are_few(run):
            decline(owner or parameter.update_rule, TOO_SMALL)
            yield from run
            continue
        try:
            array = parameter._data[0]
            device = (
                type(parameter) is Parameter and parameter._layout is None and find_device(array)
            )
            is_plain = (
                device and device.can_update(array) and device.can_update(gradient_of(parameter))
            )
            require(
                is_plain and isinstance(parameter._loss_scale, _SCALES), "a parameter is unusual"
            )
            together(run)
        except DECLINES as reason:
            decline(owner or parameter.update_rule, reason)
            yield from run


def _gathered(parameters: list[Any]) -> list[Any]:
    """Make long runs where layers and their norms take turns, unless the order could be seen."""
    try:
        pairs = zip(arrays_of(parameters), map(_OF_KIND, parameters), strict=True)
        kinds = [(array.itemsize, not is_on, bool(a or b)) for array, (is_on, a, b) in pairs]
    except AttributeError:  # Some lack an array or a rule.
        return parameters
    if len([*itertools.groupby(kinds)]) <= len(set(kinds)) + 1:
        return parameters
    rules = [parameter.update_rule for parameter in parameters]
    hooks = [hook for rule in rules for each in OF_HOOKS(rule) if each for hook in each.values()]
    try:
        require({*map(type, parameters + rules + hooks)} <= _STOCK, "the program's code runs")
        require_stock(parameters + rules, PARAMETER, DECAY, *map(guard_of, {*map(type, rules)}))
        if hooks:  # Sorting by hooks could swap two tied arrays. Sorting by dtype cannot.
            require_floats(*(arrays := arrays_of(parameters) + gradients_of(parameters)))
            require(all(a.flags.c_contiguous for a in arrays) and are_apart(arrays), "tied arrays")
    except DECLINES:
        return parameters
    return [parameters[i] for i in sorted(range(len(kinds)), key=kinds.__getitem__)]


def are_apart(arrays: list[Array]) -> bool:
    """Whether no two share memory."""
    if not all(each.flags.c_contiguous for each in arrays):
        return not any(itertools.starmap(np.may_share_memory, itertools.combinations(arrays, 2)))
    address = device_of(arrays[0]).address
    spans = sorted((address(each), each.nbytes) for each in arrays)
    return all(start + size <= later for (start, size), (later, _) in itertools.pairwise(spans))


def require_stock(owners: Iterable[Any], *guards: Guard) -> None:
    for guard in guards:
        require(not (fault := guard()), str(fault))
    require(all(map(_METHODS.isdisjoint, map(vars, owners))), "the program has replaced a method")
