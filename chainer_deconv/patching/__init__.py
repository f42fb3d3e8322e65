"""Replace methods of Chainer's graph nodes, family by family, and put them back."""

import contextlib
from collections.abc import Iterable
from typing import Any

from chainer_deconv import compat
from chainer_deconv.core import settings
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.replacing import replace
from chainer_deconv.devices import CPU
from chainer_deconv.graph import private
from chainer_deconv.graph.rules import TABLE
from chainer_deconv.patching import (
    activation,
    arithmetic,
    convolution,
    copying,
    graph,
    linear,
    loss,
    normalization,
    resampling,
    update,
)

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
    "graph": graph.ROWS,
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
    private.check()
    wanted = _requested() if only is None and skip is None else _chosen(only, skip)
    undo = contextlib.ExitStack()
    undo.callback(_switch_to, set(_patched))
    _switch_to(wanted)
    return undo


def unpatch() -> None:
    """Undo :func:`patch`. Graphs that were built in the meantime stay usable."""
    _switch_to(set())
    CPU.pool.release()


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
        for owner, wrappers, rules in FAMILIES[family]:
            for name, wrapper in wrappers.items():
                undo.callback(replace(owner, name, wrapper))
            if rules:
                TABLE[owner] = rules
                undo.callback(TABLE.pop, owner)
