"""Run a node's kernels on arrays. On a GPU, a tape soon does it instead.

A *planner* takes a node and arrays, checks them, and returns a *runner*. That takes a node and
arrays too, and serves every call with the same attributes, shapes, strides, dtypes and settings.
So neither may look at the values in an array.

A backward pass's arrays are the retained inputs, the retained outputs and the gradient. Its runner
gives an array for each input that needs a gradient, and anything for the others.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import DECLINES
from chainer_deconv.devices import Device
from chainer_deconv.devices.base import STAY
from chainer_deconv.devices.cuda import tapes

Arrays = Sequence[Array]
Runner = Callable[[Any, Arrays], Any]
Planner = Callable[[Any, Arrays], Runner]

TRACED_CALLS = {2, 4, 16, 256}  # A trace is of no use if, say, the call has one array twice.


class Replay(NamedTuple):
    """A tape, and what its runner does with the node."""

    tape: tapes.Tape
    read: list[str]  # the attributes that are the tape's last inputs
    written: list[str]  # and those that are its first results
    constants: dict[str, Any]  # the other attributes that the runner sets
    results: list[int | None]  # which of the tape's it returns


class Repeated:
    """A runner for many calls from one current device. The fallback takes what it declines."""

    def __init__(self, runner: Runner | None, fallback: Runner, device: Device) -> None:
        self.runner, self.fallback, self.device, self.calls = runner, fallback, device, 0
        self.may_trace = not device.is_host and device.current() is STAY
        self.replay: Replay | None = None

    def __call__(self, node: Any, arrays: Arrays) -> Any:
        self.calls += 1
        with self.device.current():
            try:
                if self.runner:
                    is_due = self.may_trace and self.calls in TRACED_CALLS and not self.replay
                    if is_due and not tapes.current_trace():
                        return self._trace(self.runner, node, arrays)
                    return self.runner(node, arrays)
            except DECLINES:
                pass
            tapes.note_other_work()
            return self.fallback(node, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """A node that is pickled or copied has None instead, and takes the general way."""
        return type(None), ()

    def _trace(self, runner: Runner, node: Any, arrays: Arrays) -> Any:
        before, is_array = dict(own := vars(node)), self.device.is_plain
        with tapes.tracing() as trace:
            found = runner(node, arrays)
        changed = {name: each for name, each in own.items() if before.get(name, node) is not each}
        used = {pointer.ptr for _, pointer in trace.pointers()}
        read = [name for name, each in before.items() if is_array(each) and each.data.ptr in used]
        written = [name for name, each in changed.items() if is_array(each)]
        inputs = *arrays, *map(before.get, read)
        made = *map(changed.pop, written), *filter(is_array, found)
        if trace.can_repeat(inputs, made):
            numbers = iter(range(len(written), len(made)))
            results = [next(numbers) if is_array(each) else None for each in found]
            tape = tapes.tape(self.device, trace, inputs, made)
            self.replay = Replay(tape, read, written, changed, results)
        return found
