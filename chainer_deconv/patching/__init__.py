"""Replace methods of Chainer's graph nodes, and put them back.

The nodes keep their classes and attributes, so whatever looks at a graph sees no change. Each
replacement returns None for a call that it leaves to Chainer's method.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from chainer_deconv import compat
from chainer_deconv.patching import convolutions, neighbours

_Method = Callable[..., Any]

_replaced: dict[tuple[type, str], _Method] = {}


def patch() -> contextlib.AbstractContextManager[Any]:
    """Run Chainer's own convolution and deconvolution layers on this package's kernels.

    It holds for all threads, and also for models made and names imported before the call. Calling
    it again does nothing. :doc:`existing-models` says what it covers.

    Returns:
        A context manager that, if you use it, restores the state before this call.

    >>> import chainer
    >>> layer = chainer.links.Deconvolution2D(8, 4, ksize=4, stride=2, pad=1)
    >>> with chainer_deconv.patch():
    ...     layer(np.ones((1, 8, 5, 5), "f")).shape
    (1, 4, 10, 10)
    """
    compat.require_chainer()
    if _replaced:
        return contextlib.nullcontext()
    for methods in convolutions.METHODS, neighbours.METHODS:
        for (kind, name), ours in methods.items():
            _replace(kind, name, ours)
    undo = contextlib.ExitStack()
    undo.callback(unpatch)
    return undo


def unpatch() -> None:
    """Undo :func:`patch`. Graphs that were built in the meantime stay usable."""
    while _replaced:
        (kind, name), stock = _replaced.popitem()
        setattr(kind, name, stock)


def _replace(kind: type, name: str, ours: _Method) -> None:
    stock = _replaced[kind, name] = getattr(kind, name)

    @functools.wraps(stock)
    def method(node: Any, *arguments: Any, **named: Any) -> Any:
        return (None if named else ours(node, *arguments)) or stock(node, *arguments, **named)

    setattr(kind, name, method)
