"""What a repair is, and the list of them. Each library's file adds its own.

A repair must never break a program. One that leans on Chainer's insides is applied only to the
major version that it was written for, and one that fails is skipped. ``doctor`` reports both.
"""

import collections
import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from chainer_deconv.core.replacing import replace

CHAINER_MAJOR = "7"

Step = TypeVar("Step", bound=Callable[..., Any])

# All three are keyed by the module of Chainer that needs the repair.
STAND_INS: dict[str, dict[str, Callable[[], object]]] = collections.defaultdict(dict)
INSTEAD_OF_IMPORT: dict[str, Callable[[ModuleType], bool]] = {}
AFTER_IMPORT: dict[str, list[Callable[[ModuleType], object]]] = collections.defaultdict(list)

skipped: dict[str, str] = {}  # by a repair's name: why


def stands_in(name: str, *modules: str) -> Callable[[Step], Step]:
    """In these modules, ``import name`` gets the function's result."""

    def register(supply: Step) -> Step:
        for module in modules:
            STAND_INS[module][name] = supply
        return supply

    return register


def instead_of(module: str) -> Callable[[Step], Step]:
    """The function fills the module in place of its own code, and says whether it did."""
    return lambda fill: INSTEAD_OF_IMPORT.setdefault(module, fill)  # type: ignore[return-value]


def after(module: str) -> Callable[[Step], Step]:
    """The function is called with the module, once that is loaded."""

    def register(step: Step) -> Step:
        AFTER_IMPORT[module].append(step)
        return step

    return register


def around(*targets: str) -> Callable[[Step], Step]:
    """The function is called instead of each ``module:attribute``, with the original first."""

    def register(wrapper: Step) -> Step:
        for module, _, path in (target.partition(":") for target in targets):
            step = functools.partial(replace, path=path, wrapper=wrapper)
            after(module)(functools.update_wrapper(step, wrapper))
        return wrapper

    return register


def attempt(step: Callable[[ModuleType], object], module: ModuleType) -> bool:
    """Apply a repair if it fits. Returns its own verdict, or False."""
    try:
        version = importlib.import_module("chainer._version").__version__
        if version.partition(".")[0] == CHAINER_MAJOR:
            return bool(step(module))
        skipped[step.__name__] = f"it is for Chainer {CHAINER_MAJOR}, not {version}"
    except Exception as error:
        skipped[step.__name__] = f"it does not fit {module.__name__} ({error!r})"
    return False


class With:
    """A module, with some names added or replaced."""

    def __init__(self, module: ModuleType, **names: object) -> None:
        vars(self).update(names, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __eq__(self, other: object) -> bool:
        return self._module is (other._module if isinstance(other, With) else other)

    def __hash__(self) -> int:
        return hash(self._module)


def try_import(name: str) -> ModuleType | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some are deprecated, which Chainer's user cannot mend.
        try:
            return importlib.import_module(name)
        except Exception:  # Present but broken, as with a newer setuptools, counts as missing.
            return None
