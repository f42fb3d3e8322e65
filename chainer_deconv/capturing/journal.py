"""The work that a step's Python asks for, with its numbers. Two runs must agree before a replay."""

import itertools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainer_deconv.capturing import values
from chainer_deconv.core import structures
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.quick import ARRAYS


class Entry(NamedTuple):
    what: str
    line: str
    numbers: str


class Journal:
    def __init__(self) -> None:
        self.entries, self._is_within = list[Entry](), False

    def note(self, what: str, given: Any) -> None:
        self.entries.append(Entry(what, calling_line(), repr(structures.mapped(_described, given))))

    def noting(self, name: str) -> Callable[..., Any]:
        """A wrapper for one of CuPy's functions, or for applying a node. What it calls is its
        own."""

        def wrapper(stock: Any, /, *arguments: Any, **named: Any) -> Any:
            if self._is_within:
                return stock(*arguments, **named)
            if arguments and isinstance(node := arguments[0], chainer.FunctionNode):
                self.note(type(node).__name__, [vars(node), arguments[1:]])
            else:
                self.note(name, [arguments, named])
            self._is_within = True
            try:
                return stock(*arguments, **named)
            finally:
                self._is_within = False

        return wrapper

    def difference(self, earlier: "Journal") -> str | None:
        for pair in itertools.zip_longest(self.entries, earlier.entries):
            if None in pair or pair[0][::2] != pair[1][::2]:  # The caller's line may differ.
                entry = pair[0] or pair[1]
                return f"{entry.what} at {entry.line}"
        return None


def _described(value: Any) -> object:
    if isinstance(value, (*values.CONSTANTS, slice, np.dtype, type)):
        return value
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    return value.shape if isinstance(value, (chainer.Variable, *ARRAYS)) else type(value)
