"""Trace on twins of the links, so that the model stays as it was, whatever its code sets."""

import copy
import inspect
import types
from typing import Any

import chainer

from chainer_deconv.core.dtypes import Array
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.tracing.trace import are_equal

_MOST_ALIKE = 8  # derived arrays of one shape and place that are kept for sharing


class Twins:
    """With `copies_arrays`, they also keep the weights that they were first made with."""

    def __init__(self, copies_arrays: bool) -> None:
        self.copies_arrays = copies_arrays
        self._made: dict[int, tuple[Any, Any]] = {}  # by id: an original, kept alive, and its twin
        self._own: set[int] = set()
        self._derived: dict[object, list[Array]] = {}
        self.is_settled = False  # From now on, a new array is one that the model has computed.

    def of(self, value: Any) -> Any:
        if id(value) in self._own:
            return value
        if known := self._made.get(id(value)):
            return known[1]
        if isinstance(value, chainer.Link):
            return value if _is_waiting(value) else self._of_link(value)
        if type(value) in (list, tuple):
            return type(value)(map(self.of, value))
        if isinstance(value, dict | set):
            twin = copy.copy(value)
            return (
                twin.update(
                    {k: self.of(v) for k, v in value.items()} if isinstance(value, dict) else ()
                )
                or twin
            )
        if inspect.ismethod(value) and isinstance(value.__self__, chainer.Link):
            return types.MethodType(value.__func__, self.of(value.__self__))
        if isinstance(value, chainer.LinkHook):
            return self._keep(value, copy.copy(value))
        if (
            self.copies_arrays
            and isinstance(value, chainer.Variable)
            and isinstance(value.array, ARRAYS)
        ):
            kind = chainer.Parameter if isinstance(value, chainer.Parameter) else chainer.Variable
            (twin := kind(name=value.name)).array = self.of(value.array)
            return self._keep(value, twin)
        return (
            self._keep(value, value.copy())
            if self.copies_arrays and isinstance(value, ARRAYS)
            else value
        )

    def content(self, given: Any, line: str) -> Array:
        """The array of a constant that reaches a function, as a variable or as it is."""
        array = given.array if isinstance(given, chainer.Variable) else given
        if not self.copies_arrays or id(array) in self._own:
            return array
        if (
            id(given) in self._made
            or id(array) in self._made
            or isinstance(given, chainer.Parameter)
        ):
            twin = self.of(
                given if id(given) in self._made or id(array) not in self._made else array
            )
            return twin.array if isinstance(twin, chainer.Variable) else twin
        alike = self._derived.setdefault((line, array.shape, array.dtype), [])
        if (same := next((each for each in alike if are_equal(each, array)), None)) is None:
            alike[:] = *alike[1 - _MOST_ALIKE :], (same := array.copy())
        if not self.is_settled:
            self._made[id(array)] = array, same
        return same

    def knows(self, given: Any) -> bool:
        """Whether it is a weight that the model holds outside its links."""
        return id(given) not in self._own and (
            id(given) in self._made or isinstance(given, chainer.Parameter)
        )

    def kept(self, model: Any) -> Any:
        """The model with the kept weights, to be pickled."""
        return self.of(model) if self.is_settled else model

    def _of_link(self, link: chainer.Link) -> chainer.Link:
        twin = self._keep(link, object.__new__(type(link)))
        vars(twin).update({name: self.of(each) for name, each in vars(link).items()})
        for name in link._persistent:  # Spectral norm, for one, changes its own in place.
            if isinstance(array := vars(link).get(name), ARRAYS) and not self.copies_arrays:
                vars(twin)[name] = array.copy()
        return twin

    def _keep(self, original: Any, twin: Any) -> Any:
        self._made[id(original)] = original, twin
        self._own.add(id(twin))
        return twin


def _is_waiting(link: chainer.Link) -> bool:
    """One that its first call initialises must itself get that call."""
    own = vars(link)
    is_bare = any(getattr(own[name], "array", 0) is None for name in link._params)
    return is_bare or (isinstance(link, chainer.links.BatchNormalization) and link.avg_mean is None)
