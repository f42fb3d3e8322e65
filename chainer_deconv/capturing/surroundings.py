"""What else a step's own code names: globals, attributes of classes, host arrays and generators.

What the step itself changes is left out, so that its counters and logs are no obstacle. The journal
shows if those reach its work. A generator stays in, so that any draw shows.
"""

import contextlib
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, SimpleNamespace
from typing import Any

import chainer
import numpy as np

from chainer_deconv.capturing.values import CONSTANTS
from chainer_deconv.graph.origin import is_users

MOST_BYTES = 1 << 16  # of a host array, which each replay compares

_GENERATOR = "the random generator "

Reading = Callable[[], object]


class Surroundings:
    def __init__(self) -> None:
        self._readings: dict[object, tuple[str, Reading, object]] = {}
        self._codes: set[object] = set()

    @contextlib.contextmanager
    def following_calls(self) -> Iterator[None]:
        if sys.getprofile():  # A profiler of the program's own could not be put back.
            yield
            return
        sys.setprofile(self._enter)
        try:
            yield
        finally:
            sys.setprofile(None)

    def note(self, value: Any, title: str, names: Sequence[str] = ()) -> None:
        """`names` are those that the code may look up in it."""
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else value
        if state := _state_of(owner):
            self._add(id(owner), _GENERATOR + title, state)
        elif type(value) is np.ndarray and value.nbytes <= MOST_BYTES:
            self._add(id(value), title, value.tobytes)
        elif isinstance(value, type):
            for base in value.__mro__:
                if not base.__module__.startswith(("builtins", "chainer.")):
                    self._note_entries(vars(base), f"{title}.", names, id(base))
        elif isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
            self._note_entries(vars(value), f"{title}.", names, id(value))

    def close(self) -> None:
        for key, (title, read, expected) in [*self._readings.items()]:
            if read() != expected and not title.startswith(_GENERATOR):
                del self._readings[key]

    def change(self) -> str | None:
        return next((title for title, read, old in self._readings.values() if read() != old), None)

    def _add(self, key: object, title: str, read: Reading) -> None:
        if key not in self._readings:
            self._readings[key] = title, read, read()

    def _enter(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or (code := frame.f_code) in self._codes or not is_users(frame):
            return
        self._codes.add(code)
        self._note_entries(frame.f_globals, "", code.co_names, id(frame.f_globals))
        for name, value in frame.f_locals.items():
            if name in code.co_freevars:
                self.note(value, name, code.co_names)
            elif isinstance(value, chainer.Link):
                self.note(type(value), type(value).__name__, code.co_names)

    def _note_entries(self, scope: Any, prefix: str, names: Sequence[str], key: int) -> None:
        for name in names:
            if name in scope and (key, name) not in self._readings:
                self._add((key, name), prefix + name, _reading(scope, name))
                self.note(scope[name], prefix + name, names)


def _reading(scope: Any, name: str) -> Reading:
    def read() -> object:
        value = scope.get(name)
        return repr(value) if isinstance(value, CONSTANTS) else _Same(value)

    return read


class _Same:
    """It equals another that holds the very same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def _state_of(value: Any) -> Reading | None:
    if isinstance(value, np.random.Generator):
        return lambda: repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return lambda: [np.asarray(each).tobytes() for each in value.get_state()]
    is_seeded = isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)
    return value.getstate if is_seeded else None
