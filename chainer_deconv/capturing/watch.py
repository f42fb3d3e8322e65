"""What a step reads from links, parameters and optimizers, and what it leaves in them.

A replay is right only while every attribute that was read has the same value. One that the step
sets before it reads it does not count, and is set again by each replay. An old gradient that the
step adds to is an input: each replay copies it in.
"""

import itertools
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from chainer_deconv.capturing.surroundings import Surroundings
from chainer_deconv.capturing.values import CONSTANTS
from chainer_deconv.core.dtypes import Array
from chainer_deconv.graph.quick import gradient_of

Attributes = dict[str, Any]
Place = tuple[int, str]

_GRADIENT = "_grad", "_grad_var"
_ABSENT = object()


class Cell(NamedTuple):
    """A variable of a closure, which can then be watched like an attribute."""

    cell: Any

    def get(self, name: str, default: object) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return default


class Watch:
    def __init__(self) -> None:
        self._seen: set[Place] = set()
        self._reads: list[tuple[Any, str, Any, str]] = []
        self._contents: list[tuple[Collection[Any], list[Any], str]] = []
        self._gradients: list[tuple[Any, Array]] = []
        self._pending: dict[Place, Attributes] = {}
        self._before_update: dict[Place, Any] = {}
        self.surroundings = Surroundings()
        self._earlier: dict[Place, tuple[Attributes, Any]] = {}

    def read_variables(self, function: Any) -> None:
        """Those of its closure and its module that the function itself names."""
        if code := getattr(function, "__code__", None):
            cells = map(Cell, function.__closure__ or ())
            scopes = itertools.chain(cells, itertools.repeat(function.__globals__))
            for name, scope in zip(code.co_freevars + code.co_names, scopes, strict=False):
                self._reads.append((scope, name, scope.get(name, _ABSENT), name))
                self.surroundings.note(scope.get(name, None), name, code.co_names)

    def note_before_update(self, optimizer: Any) -> None:
        """If the step goes on to read what an update changes, its old value stands for it."""
        rules = [each.update_rule for each in optimizer.target.params()]
        for owner in filter(None, [optimizer, *rules]):
            attributes = _attributes(owner)
            self._before_update.setdefault((id(attributes), "t"), attributes["t"])
        attributes = _attributes(optimizer)
        if attributes.get("_loss_scaling_is_dynamic"):
            self._before_update.setdefault((id(attributes), "_loss_scale"), _ABSENT)

    def read(self, owner: Any, name: str) -> None:
        attributes, default = _attributes(owner), getattr(type(owner), name, None)
        is_method = name not in attributes and hasattr(default, "__get__")
        if is_method or not self._is_first(attributes, name):
            return
        if name in _GRADIENT:
            return self._gradients.append((owner, gradient_of(owner)))
        value = attributes.get(name, _ABSENT)
        title = f"{type(owner).__name__}.{'array' if name == '_data' else name}"
        self._reads.append(
            (attributes, name, self._before_update.get((id(attributes), name), value), title)
        )
        self.surroundings.note(value, title)
        if value is _ABSENT:
            self.surroundings.note(type(owner), type(owner).__name__, [name])
        if isinstance(value, list | set | dict):
            view = value.values() if isinstance(value, dict) else value
            self._contents.append((view, list(view), title))

    def write(self, owner: Any, name: str) -> None:
        self._is_first(attributes := _attributes(owner), name)
        self._pending[place := (id(attributes), name)] = attributes
        self._earlier.setdefault(place, (attributes, attributes.get(name, _ABSENT)))

    def writes(self) -> Callable[[], None]:
        """A function that repeats those since the last call."""
        found = [(own, name, own[name]) for (_, name), own in self._pending.items() if name in own]
        self._pending.clear()

        def repeat() -> None:
            for attributes, name, value in found:
                attributes[name] = value

        return repeat

    def undo(self) -> None:
        """After a failure, the new arrays may never have been computed."""
        for (_, name), (attributes, value) in self._earlier.items():
            attributes[name] = value
            if value is _ABSENT:
                del attributes[name]
        for view, items, _ in self._contents:
            if isinstance(view, list):
                view[:] = items

    def close(self) -> None:
        self._earlier.clear()
        self.surroundings.close()
        self._columns = [*zip(*self._reads, strict=True)] or [()] * 4
        self._views = [view for view, *_ in self._contents]
        self._lengths = [len(items) for _, items, _ in self._contents]
        self._items = [item for _, items, _ in self._contents for item in items]

    def change(self) -> str | None:
        """The name of something that is no longer what the step read."""
        return (
            self._other_value()
            or self._other_contents()
            or self._other_gradient()
            or self.surroundings.change()
        )

    def _other_value(self) -> str | None:
        scopes, names, values, titles = self._columns
        found = [scope.get(name, _ABSENT) for scope, name in zip(scopes, names, strict=True)]
        for i in itertools.compress(itertools.count(), map(operator.is_not, found, values)):
            if not _is_equal(found[i], values[i]):
                return str(titles[i])
        return None

    def _other_contents(self) -> str | None:
        items = itertools.chain.from_iterable(self._views)
        if [*map(len, self._views)] == self._lengths and all(map(operator.is_, items, self._items)):
            return None
        return next(
            title
            for view, items, title in self._contents
            if not all(
                itertools.starmap(
                    operator.is_, itertools.zip_longest(view, items, fillvalue=_ABSENT)
                )
            )
        )

    def _other_gradient(self) -> str | None:
        for parameter, old in self._gradients:
            if (gradient_of(parameter) is None) != (old is None):
                return "whether a gradient has been cleared"
        return None

    def bring_gradients(self) -> None:
        for parameter, old in self._gradients:
            keep_gradient_in(old, parameter)

    def _is_first(self, attributes: Attributes, name: str) -> bool:
        place = id(attributes), _GRADIENT[0] if name in _GRADIENT else name
        is_first = place not in self._seen
        self._seen.add(place)
        return is_first


def keep_gradient_in(array: Array, parameter: Any) -> None:
    if (gradient := gradient_of(parameter)) is not array:
        array[...] = gradient
        parameter._set_grad_without_check(array)


def _attributes(owner: Any) -> Attributes:
    attributes: Attributes = object.__getattribute__(owner, "__dict__")
    return attributes


def _is_equal(now: Any, then: Any) -> bool:
    return type(now) is type(then) and isinstance(now, CONSTANTS) and bool(now == then)
