"""Launch many of a plan's kernels as one CUDA graph.

A graph has its addresses built in. So it takes only kernels that touch nothing but the plan's arena
and constants, and there is one for each place where CuPy's pool keeps putting that arena.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import Refusal
from chainer_deconv.devices.arenas import ARENA, Place
from chainer_deconv.devices.drafts import GPU, LIBRARY, Launch
from chainer_deconv.devices.slots import Address

LEAST_LAUNCHES = 4  # Fewer take no longer by themselves.
MOST_PLACES = 8


def joined(
    core: Any, device: Any, launches: Sequence[Launch], places: dict[int, Place]
) -> Iterator[Launch]:
    offsets = {number: offset for number, (block, offset) in places.items() if block == ARENA}

    def stays_inside(launch: Launch) -> bool:
        return launch.kind == GPU and all(
            type(each) is bytes or (type(each) is Address and each.number in offsets)
            for each in launch.arguments
        )

    def moved(argument: Any) -> Any:
        if type(argument) is bytes:
            return argument
        return Address(0, offsets[argument.number] + argument.ptr)

    for is_inside, group in itertools.groupby(launches, stays_inside):
        if len(run := [*group]) < LEAST_LAUNCHES or not is_inside:
            yield from run
        else:
            run = [each._replace(arguments=[*map(moved, each.arguments)]) for each in run]
            plan = core.make_plan(device, (), None, (), run, (), 1, None)
            yield Launch(LIBRARY, _Graphs(core, device, plan), ())


class _Graphs:
    def __init__(self, core: Any, device: Any, plan: Any) -> None:
        self.core, self.device, self.plan = core, device, plan
        self.by_place: dict[int, Callable[[], object] | None] = {}  # None after a first call

    def __call__(self, arrays: Sequence[Array], arena: Array, numbers: Sequence[float]) -> None:
        if self.device.current_stream().is_capturing():
            return self.one_by_one(arena)
        known, place = self.by_place, arena.data.ptr
        if place not in known:
            self.by_place = dict([*known.items()][1 - MOST_PLACES :]) | {place: None}
            return self.one_by_one(arena)
        if (launch := known[place]) is None:
            launch = known[place] = self.device.graph_of(lambda: self.one_by_one(arena)).launch
        launch()

    def one_by_one(self, arena: Array) -> None:
        if self.core.launch(self.plan, (arena,), None) is None:
            raise Refusal("the driver rejects a launch")
