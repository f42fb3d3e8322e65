"""Values in tuples, lists and dicts, at any depth."""

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        copy = value.copy()
        copy.update({key: mapped(function, each) for key, each in value.items()})
        return copy
    if isinstance(value, tuple | list):
        items = [mapped(function, each) for each in value]
        return getattr(value, "_make", type(value))(items)
    return function(value)


def flattened(value: Any) -> tuple[Any, list[Any]]:
    """Its *structure*, which has None for each leaf, and the leaves."""
    leaves: list[Any] = []
    return mapped(leaves.append, value), leaves


def rebuilt(structure: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return mapped(lambda _: next(remaining), structure)
