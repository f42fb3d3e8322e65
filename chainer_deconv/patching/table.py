"""A row of a family's table, and the one way in which a replacement declines a call.

The nodes keep their classes and attributes, so whatever looks at a graph sees no change.
"""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from chainer_deconv.core.errors import DECLINES, Declined, log
from chainer_deconv.core.replacing import Wrapper
from chainer_deconv.graph import quick
from chainer_deconv.graph.compiled import steps
from chainer_deconv.graph.guards import Guard
from chainer_deconv.graph.rules import Arrays, Rule, Rules

Compute = Callable[..., Arrays]

NO_KERNEL = "it has no kernel here"


class Row(NamedTuple):
    owner: Any  # a class or a module
    wrappers: dict[str, Wrapper]  # by the name of what each replaces
    rules: Rules | None = None  # for the graph's quick steps, which pass over the wrappers


def layer(
    kind: type,
    forward: Compute | None,
    backward: Compute | None = None,
    options: str = "",
    numbers: str = "",
    held: str = "",
    *,
    saved: str = "",
    source: str | None = None,
    also: Sequence[type] = (),
    by_nodes: bool = False,
    declines: tuple[type[Exception], ...] = DECLINES,
) -> Row:
    """The row of a class of node. The strings list its attributes, as a `Rule` has them.

    Args:
        saved: The arrays that the forward pass leaves on the node, for the backward pass.
        also: The classes that we pass over, besides its own and those of its gradients.
        by_nodes: Its ``backward`` only applies nodes that are quick already, and is not replaced.
    """
    classes = [each for _, each in inspect.getmembers(inspect.getmodule(kind), inspect.isclass)]
    guard = Guard(kind, *[each for each in classes if _is_gradient_of(kind, each)], *also)
    names = [tuple(each.split()) for each in (options, numbers, held)]
    rule = Rule(forward or leave_to_chainer, guard, *names, source, declines)  # type: ignore[call-arg, arg-type]
    later = backward and dataclasses.replace(rule, compute=backward, held=tuple(saved.split()))
    is_split = not any("forward" in vars(each) for each in kind.__mro__[:-2])
    methods = ["forward_cpu", "forward_gpu"] if is_split else ["forward"]
    wrappers = dict.fromkeys(methods if forward else [], wrapper(kind, rule, _forward))
    if later and not by_nodes:
        wrappers["backward"] = wrapper(kind, later, quick.backward)
    return Row(kind, wrappers, Rules(rule, later or None))


def decline(owner: Any, reason: object) -> None:
    if log.isEnabledFor(logging.INFO):
        log.info("%s stays with Chainer: %s", type(owner).__name__, reason)


def declining(compute: Callable[..., Any]) -> Wrapper:
    """A method that Chainer's own stands behind."""

    def method(stock: Wrapper, owner: Any, /, *arguments: Any, **named: Any) -> Any:
        try:
            if not named:
                return compute(owner, *arguments)
        except DECLINES as reason:
            decline(owner, reason)
        return stock(owner, *arguments, **named)

    return method


def _is_gradient_of(kind: type, other: type) -> bool:
    stem = kind.__name__.removesuffix("Function")
    return other.__name__.lstrip("_").startswith((f"{stem}Grad", f"{stem}WithIndexes"))


def leave_to_chainer(*_: Any) -> Arrays:
    """Such a rule only saves the type checks."""
    raise Declined(NO_KERNEL)


def _forward(rule: Rule, node: Any, inputs: Arrays) -> Any:
    return steps.compute(rule, node, inputs, None)


def wrapper(kind: type, rule: Rule, attempt: Callable[..., Any]) -> Wrapper:
    """`attempt` takes the rule and the method's arguments. It gives a reason if it declines."""

    def method(stock: Wrapper, node: Any, /, *arguments: Any, **named: Any) -> Any:
        if named or node._is_chainerx_fallback_mode or any(node._input_layouts or ()):
            found = "it runs on ChainerX, in another layout, or with named arguments"
        else:
            found = attempt(
                rule if type(node) is kind else _inherited(rule, node.__class__), node, *arguments
            )
        if type(found) is not str:
            return found
        decline(node, found)
        return stock(node, *arguments, **named)

    return method


@functools.lru_cache(maxsize=256)
def _inherited(rule: Rule, subclass: Any) -> Rule:
    return dataclasses.replace(rule, guard=Guard(subclass, *rule.guard.classes))
