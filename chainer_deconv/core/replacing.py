"""Replace a method or a function, and put it back. Patching, repairs, capture, tracing and the
profiler all go through here, so they can come and go in any order."""

import functools
import threading
from collections.abc import Callable
from typing import Any

Wrapper = Callable[..., Any]  # It takes what it replaces, and then the call's arguments.
Undo = Callable[[], None]

_lock = threading.RLock()
_places: dict[tuple[int, str], "_Place"] = {}  # the latest for each attribute


class _Place:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name, self.is_inherited = owner, name, name not in vars(owner)
        self.call = self.stock = getattr(owner, name)
        self.wrappers: list[tuple[int, Wrapper]] = []

        @functools.wraps(self.stock)
        def stand_in(*arguments: Any, **named: Any) -> Any:
            return self.call(*arguments, **named)

        self.stand_in: Any = stand_in
        vars(stand_in)["_replaces"] = stand_in, self.stock  # A user's `wraps` copies this too.

    def remove(self, entry: tuple[int, Wrapper]) -> None:
        with _lock:
            self.wrappers = [each for each in self.wrappers if each is not entry]
            self.compose()
            # What the program has set meanwhile stays. If that calls us, we pass the call on.
            if not self.wrappers and vars(self.owner).get(self.name) is self.stand_in:
                if self.is_inherited:
                    delattr(self.owner, self.name)
                else:
                    setattr(self.owner, self.name, self.stock)

    def compose(self) -> None:
        call = self.stock
        for _, wrapper in sorted(self.wrappers, key=lambda entry: entry[0]):
            call = functools.partial(wrapper, call)
        self.call = call


def replace(owner: Any, path: str, wrapper: Wrapper, rank: int = 0) -> Undo:
    """A wrapper of a higher rank is called first. Among equals, the latest is."""
    *outer, name = path.split(".")
    owner = functools.reduce(getattr, outer, owner)
    with _lock:
        place, now = _places.get((id(owner), name)), getattr(owner, name)
        is_put_back = place and now is place.stock and not place.wrappers
        if not place or not (is_put_back or now is place.stand_in):
            place = _places[id(owner), name] = _Place(owner, name)
        place.wrappers.append(entry := (rank, wrapper))
        place.compose()
        if now is not place.stand_in:
            setattr(owner, name, place.stand_in)
    return functools.partial(place.remove, entry)


def beneath(function: Any) -> Any:
    """What was there before any of our replacements."""
    while type(pair := getattr(function, "_replaces", None)) is tuple and pair[0] is function:
        function = pair[1]
    return function
