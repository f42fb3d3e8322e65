"""Replace methods of Chainer's graph nodes, family by family, and put them back."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import chainer

from chainer_deconv import compat
from chainer_deconv.core import settings
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.graph import backward, calls
from chainer_deconv.graph.compiled import steps
from chainer_deconv.patching import (
    activation,
    arithmetic,
    convolution,
    copying,
    linear,
    loss,
    normalization,
    resampling,
    update,
)
from chainer_deconv.patching.table import Row, shortcut

Families = str | Iterable[str] | None

FAMILIES = {
    "convolution": convolution.ROWS,
    "linear": linear.ROWS,
    "normalization": normalization.ROWS,
    "activation": activation.ROWS,
    "arithmetic": arithmetic.ROWS,
    "resampling": resampling.ROWS,
    "copying": copying.ROWS,
    "loss": loss.ROWS,
    "update": update.ROWS,
    "graph": [
        Row(chainer.FunctionNode, ("apply",), steps.apply),
        Row(chainer._backprop, ("_backprop_to_all",), backward.walk),
    ]
    if steps
    else [],
}

_patched: dict[str, contextlib.ExitStack] = {}  # by family: what undoes it


def patch(only: Families = None, skip: Families = None) -> contextlib.AbstractContextManager[Any]:
    """Run Chainer's own layers on this package's kernels.

    It holds for all threads, and also for models made and names imported before the call.
    :doc:`existing-models` lists the families of layers. Without arguments, it patches those that
    ``CHAINER_DECONV_PATCH`` names, or else all. Any other family goes back to Chainer.

    Args:
        only: The name of a family, or several names. No other is patched.
        skip: Likewise, the families to leave to Chainer.

    Returns:
        A context manager that, if you use it, restores the state before this call.

    >>> import chainer
    >>> layer = chainer.links.Deconvolution2D(8, 4, ksize=4, stride=2, pad=1)
    >>> with chainer_deconv.patch(skip="activation"):
    ...     layer(np.ones((1, 8, 5, 5), "f")).shape
    (1, 4, 10, 10)
    """
    compat.require_chainer()
    wanted = _requested() if only is None and skip is None else _chosen(only, skip)
    undo = contextlib.ExitStack()
    undo.callback(_switch_to, set(_patched))
    _switch_to(wanted)
    return undo


def unpatch() -> None:
    """Undo :func:`patch`. Graphs that were built in the meantime stay usable."""
    _switch_to(set())


def patched() -> list[str]:
    return sorted(_patched)


def _chosen(only: Families, skip: Families) -> set[str]:
    return _names("only", FAMILIES if only is None else only) - _names("skip", skip or ())


def _requested() -> set[str]:
    """The variable lists families, with commas. A minus sign before a name skips that one."""
    words = settings.patch_request()
    kept = [word for word in words if not word.startswith("-")]
    skipped = [word[1:] for word in words if word.startswith("-")]
    return _names(settings.PATCH_VARIABLE, kept or FAMILIES) - _names(
        settings.PATCH_VARIABLE, skipped
    )


def _names(argument: str, given: Any) -> set[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or name not in FAMILIES:
            raise ArgumentError(f"{argument} has {name!r}: the families are {', '.join(FAMILIES)}")
    return set(names)


def _switch_to(families: set[str]) -> None:
    for family in _patched.keys() - families:
        _patched.pop(family).close()
    for family in families - _patched.keys():
        undo = _patched[family] = contextlib.ExitStack()
        for kind, methods, replacement, planner in FAMILIES[family]:
            for name in methods:
                undo.callback(setattr, kind, name, stock := getattr(kind, name))
                setattr(kind, name, method := _before(stock, replacement))
                if planner:
                    fallback = None if name == "backward" else stock
                    calls.PLANNERS[method] = functools.partial(shortcut, planner, fallback)
                    undo.callback(calls.PLANNERS.pop, method)
        if steps:
            undo.callback(steps.forget)  # Its plans hold kernels and tables.


def _before(stock: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(node: Any, /, *arguments: Any, **named: Any) -> Any:
        if named and not takes_any:  # A replacement has its own names for them.
            if named.keys() != set(rest := names[len(arguments) :]):
                return stock(node, *arguments, **named)
            arguments += tuple([named.pop(name) for name in rest])
        result = replacement(node, *arguments, **named)
        return stock(node, *arguments, **named) if result is NotImplemented else result

    @functools.wraps(stock)
    def of_inputs(self: Any, inputs: Any) -> Any:
        result = replacement(self, inputs)
        return stock(self, inputs) if result is NotImplemented else result

    _, *names = parameters = inspect.signature(stock).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return of_inputs if names == ["inputs"] else method
