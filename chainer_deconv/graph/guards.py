"""We stand in for Chainer only while every method that we pass over is Chainer's own."""

import functools
import inspect
import os
import types
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import chainer

from chainer_deconv.core.replacing import beneath
from chainer_deconv.engine.plans import core

_HOMES = tuple(
    f"{each}{os.sep}" for each in (Path(chainer.__file__).parent, Path(__file__).parents[1])
)
_NEVER_PASSED_OVER = {"__init__", "__repr__", "__str__", "label", "apply"}  # by a layer's kernels


class Guard:
    """Of some methods of some classes, or by default of all that Chainer's classes define.

    The core keeps the classes' version in `version`, and calls `check` only if that has changed.
    """

    def __init__(self, *classes: type, names: Collection[str] | None = None) -> None:
        self.classes, self.names, self.version = classes, names, 0
        self.fault: str | None = None  # what the program has replaced
        self._bases = [*dict.fromkeys(base for each in classes for base in each.__mro__[:-1])]
        self._seen: list[list[Any]] = []

    def __call__(self) -> str | None:
        return _fault_of(self)

    def check(self) -> str | None:
        members = [[*vars(base).values()] for base in self._bases]
        if [[*map(id, each)] for each in members] != [[*map(id, each)] for each in self._seen]:
            self.fault, self._seen = next(self._faults(), None), members
        return self.fault

    def _faults(self) -> Iterator[str]:
        known = [base for base in self._bases if _is_at_home(inspect.getmodule(base))]
        names = self.names or {name for base in known for name in vars(base)} - _NEVER_PASSED_OVER
        for base in self._bases:
            for name, member in vars(base).items():
                if name in names and not _is_stock(base, member):
                    yield f"the program has replaced {base.__name__}.{name}"


_fault_of = core.fault_of if core else Guard.check


guard_of: Callable[[type], Guard] = functools.lru_cache(maxsize=256)(Guard)


def own_fault(node: Any) -> str | None:
    """Of one node, whose attributes may hide its class's methods."""
    if any(map(callable, (own := vars(node)).values())) and any(
        callable(each) and getattr(type(node), name, None) for name, each in own.items()
    ):
        return "the program has replaced a method of this node"
    return None


def _is_at_home(module: Any) -> bool:
    return str(getattr(module, "__file__", "")).startswith(_HOMES)


def _is_stock(owner: type, member: Any) -> bool:
    member = member.fget if isinstance(member, property) else member
    member = beneath(member.__func__ if isinstance(member, staticmethod | classmethod) else member)
    if type(member).__module__.startswith("cupy."):  # An update rule keeps its compiled kernel.
        return True
    if not inspect.isfunction(member):
        return isinstance(member, type | types.WrapperDescriptorType) or not (
            callable(member) or isinstance(member, functools.partialmethod)
        )
    # Unlike its name and its module, `functools.wraps` does not copy a function's globals.
    if not str(member.__globals__.get("__file__")).startswith(_HOMES):
        return False
    home, _, rest = member.__qualname__.partition(".")
    return home in [each.__name__ for each in owner.__mro__] or not rest or "<locals>" in rest
