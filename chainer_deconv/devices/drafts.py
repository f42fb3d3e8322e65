"""A plan in the making: its arrays, and a list of launches.

While a draft is open, devices give slots instead of new arrays, and add to the list instead of
launching. So one function, written for arrays, can either do its work or plan it.
"""

import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.arenas import ARENA, Place, lay_out
from chainer_deconv.devices.slots import Address, Number, Slot

CORE, GPU, LIBRARY, BRANCH = range(4)  # what a launch runs; engine/src/plan.hpp has them too
JOIN = -1  # after the last branch

OPEN: contextvars.ContextVar["Draft | None"] = contextvars.ContextVar("draft", default=None)
current = OPEN.get

T = TypeVar("T")


class Launch(NamedTuple):
    kind: int
    function: Any
    arguments: Sequence[Any]


class Draft:
    """Its arrays are numbered: first the inputs, and then those that it makes."""

    def __init__(self, device: Any) -> None:
        self.device, self.inputs, self.numbers = device, 0, 0
        self.made: list[Slot] = []
        self.launches: list[Launch] = []
        self.derived: list[tuple[Callable[[float], Any], int]] = []  # numbers, from earlier ones
        self.owned: list[object] = []  # what holds the GPU's kernels and tables

    def input(self, array: Array) -> Slot:
        self.inputs += 1
        offset = self.device.misalignment(array)
        return Slot(self.device, self.inputs - 1, array.shape, array.dtype, array.strides, offset)

    def number(self, value: Any) -> Number:
        self.numbers += 1
        return Number(self.numbers - 1, int(value > 0) - int(value < 0))

    def empty(self, shape: Shape, dtype: Dtype) -> Slot:
        self.made.append(slot := Slot(self.device, self.inputs + len(self.made), shape, dtype))
        return slot

    def temporaries(
        self, results: Sequence[Slot | None], least_lent: float = math.inf
    ) -> tuple[dict[int, Place], int]:
        """By number, the places of those that are no results. And the arena's size."""
        numbers = {each.number for each in results if each is not None}
        sizes = {each.number: each.nbytes for each in self.made}
        kept = {number: sizes.pop(number) for number in sorted(numbers & sizes.keys())}
        if len(sizes) < 2:
            return dict.fromkeys(sizes, Place(ARENA, 0)), sum(sizes.values())
        uses, is_forked = list[list[int]](), False
        for kind, function, arguments in self.launches:
            uses += [] if is_forked else [[]]  # All branches run at one time.
            uses[-1] += _numbers_in(arguments)
            is_forked = function != JOIN if kind == BRANCH else is_forked
        return lay_out(sizes, uses, kept, least_lent)

    def bound(self, launch: Launch, places: dict[int, Place]) -> Launch:
        """A call of a library, as a function of the plan's arrays, its arena and its numbers."""
        made, first = self.made, self.inputs

        def real(
            value: Any, arrays: Sequence[Array], arena: Array, numbers: Sequence[float]
        ) -> Any:
            if type(value) is Slot:
                if value.number not in places:
                    return value.taken_from(arrays[value.number])
                whole, (block, offset) = made[value.number - first], places[value.number]
                memory = arena if block == ARENA else arrays[block].reshape(-1).view("u1")
                part = memory[offset : offset + whole.nbytes].view(whole.dtype)
                return value.taken_from(part.reshape(whole.shape))
            if type(value) in (tuple, list):
                return tuple([real(each, arrays, arena, numbers) for each in value])
            return numbers[value.index] if type(value) is Number else value

        _, function, arguments = launch
        return Launch(LIBRARY, lambda *given: function(*real(arguments, *given)), ())


def call(function: Callable[..., object], *arguments: Any) -> None:
    """Run a function of the array library's, which writes into some of its arguments."""
    if draft := current():
        draft.launches.append(Launch(LIBRARY, function, arguments))
    else:
        function(*arguments)


def side_by_side(functions: Sequence[Callable[[], T]]) -> list[T]:
    """Their results. None reads another's, so a captured step runs their kernels at one time."""
    if not (draft := current()) or len(functions) < 2:
        return [function() for function in functions]
    results, start, forked = [], len(draft.launches), list[Launch]()
    for number, function in enumerate(functions):
        done = len(draft.launches)
        results.append(function())
        forked += Launch(BRANCH, number, ()), *draft.launches[done:]
    if {each.kind for each in draft.launches[start:]} == {GPU}:
        draft.launches[start:] = *forked, Launch(BRANCH, JOIN, ())
    return results


def derived(function: Callable[[float], Any], number: Any) -> Any:
    """The function of a number. It must keep the sign."""
    if type(number) is not Number or not (draft := current()):
        return float(function(number))
    draft.derived.append((function, number.index))
    return Number(draft.numbers + len(draft.derived) - 1, number.sign)


def within(draft: Draft | None, function: Callable[..., T], *arguments: Any) -> T:
    token = OPEN.set(draft)
    try:
        return function(*arguments)
    finally:
        OPEN.reset(token)


at_once = functools.partial(within, None)  # for work that a plan needs done, such as timing


def _numbers_in(arguments: Sequence[Any]) -> Iterator[int]:
    for each in arguments:
        if type(each) in (Slot, Address):
            yield each.number
        elif type(each) in (tuple, list):
            yield from _numbers_in(each)
