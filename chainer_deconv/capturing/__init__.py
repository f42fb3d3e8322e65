"""Replay a step of inference or training as CUDA graphs."""

import collections
import contextlib
import dataclasses
import functools
import math
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from chainer_deconv import patching
from chainer_deconv.capturing import interception, values
from chainer_deconv.capturing.step import Step
from chainer_deconv.core import settings, structures
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.replacing import beneath
from chainer_deconv.devices import device_of
from chainer_deconv.graph.compiled import is_watched

NORMAL_CALLS = 2  # The first makes parameters and states, and the second meets old gradients.
MOST_STEPS, MOST_KEYS = 8, 256
CHECK_AFTER = 60.0  # times as long as a capture took, the step's Python runs again

Function = Callable[..., Any]


def captured(function: Function) -> Function:
    """Run a function's work on a GPU as CUDA graphs, without its Python.

    For each set of shapes and dtypes, two calls run normally, and the next two are captured. If
    those agree, later calls copy their arguments in and replay. :doc:`capturing` says what a replay
    follows, and what cannot be captured. On NumPy arrays, as in this example, it captures nothing
    and just calls the function.

    Args:
        function: It takes at least one array or variable. It returns arrays, variables, numbers
            or ``None``, or tuples, lists and dicts of them.

    Returns:
        A function with the same arguments. Its results are the caller's to keep.

    >>> layer = L.Deconvolution2D(8, 4, ksize=4, stride=2, pad=1)
    >>> chainer_deconv.captured(layer)(np.ones((1, 8, 5, 5), "f")).shape
    (1, 4, 10, 10)
    """
    if not callable(function):
        raise ArgumentError(f"function={function!r}: must be callable")
    steps = Steps(_looked_up_anew(function))

    @functools.wraps(function, updated=())
    def call(*arguments: Any, **named: Any) -> Any:
        return steps.call(arguments, named)

    return call


@dataclasses.dataclass
class Entry:
    arguments: list[Any]  # Its key has the ids of some, so they must stay alive.
    step: Step | None = None
    calls: int = 0  # since the last step was dropped
    wait: float = NORMAL_CALLS
    due: float = 0  # the time of the next check

    def drop(self, reason: str) -> None:
        """Capturing takes longer than a normal call, so it is tried ever less often in vain."""
        assert self.step
        self.wait = NORMAL_CALLS if self.step.replays else 2 * self.wait
        self.step, self.calls = None, 0
        if self.wait == 4 * NORMAL_CALLS:
            _warn(reason)


class Steps:
    """Those of one function, by all that a step depends on."""

    def __init__(self, function: Function) -> None:
        self.function, self.lock = function, threading.RLock()
        self.entries: collections.OrderedDict[Any, Entry] = collections.OrderedDict()

    def call(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        structure, leaves = structures.flattened((arguments, named))
        arrays = [array for array in map(values.array_in, leaves) if array is not None]
        configuration = settings.of_chainer()
        if not arrays:
            raise ArgumentError("a captured function needs an array or a variable as an argument")
        device: Any = device_of(arrays[0])
        is_on_gpu = not device.is_host and all(map(device.is_plain, arrays))
        if not is_on_gpu or interception.is_active() or is_watched(configuration):
            return self.function(*arguments, **named)
        with self.lock, device.current():
            stream = device.xp.cuda.get_current_stream().ptr
            key = repr((structure, configuration, settings.backend(), stream))
            entry = self._entry((key, *map(values.key_of, leaves)), leaves)
            if entry.step and (change := entry.step.watch.change()):
                entry.drop(f"{change} changes between its calls")
            if entry.step and time.perf_counter() < entry.due:
                return entry.step.replay(leaves)
            # Chainer's own layers call on much that cannot be captured.
            with contextlib.nullcontext() if patching.patched() else patching.patch():
                if entry.step or entry.calls >= entry.wait:
                    return self._capture(entry, structure, leaves, device)
                with interception.noting_streams(device) as lines:
                    result = values.detached(self.function(*arguments, **named))
                entry.calls += 1
                if lines and entry.wait < math.inf:
                    entry.wait = math.inf
                    _warn(f"{lines[0]} works on another stream")
                return result

    def _capture(self, entry: Entry, structure: Any, leaves: list[Any], device: Any) -> Any:
        """A step is replayed only if it does what the one before it did."""
        earlier, replays = (entry.step.journal, entry.step.replays) if entry.step else (None, 0)
        entry.step, began = None, time.perf_counter()
        for other in [each for each in self.entries.values() if each.step][: 1 - MOST_STEPS]:
            other.drop(f"it takes more than {MOST_STEPS} sets of shapes in turn")
        step = entry.step = Step(self.function, structure, leaves, device)
        step.replays, entry.due = replays, 0
        if earlier and (what := step.journal.difference(earlier)):
            entry.step, entry.calls = None, 0
            entry.wait = NORMAL_CALLS if replays else math.inf
            if replays:
                stale = (
                    f"{what} has changed, and the last replays did not follow: it is captured anew"
                )
                warnings.warn(f"in a captured function, {stale}", RuntimeWarning, stacklevel=1)
            else:
                _warn(f"{what} differs from call to call")
        elif earlier:
            entry.due = (now := time.perf_counter()) + CHECK_AFTER * (now - began)
        return step.finish(leaves)

    def _entry(self, key: Any, leaves: list[Any]) -> Entry:
        if key not in self.entries:
            self.entries[key] = Entry([each for each in leaves if values.array_in(each) is None])
            if len(self.entries) > MOST_KEYS and not self.entries.popitem(last=False)[1].step:
                _warn("its shapes, or its arguments that are not arrays, keep changing")
        self.entries.move_to_end(key)
        return self.entries[key]


def _warn(reason: str) -> None:
    """Python shows each text once, since it always comes from this line."""
    message = f"a captured function runs at its normal speed, because {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _looked_up_anew(function: Function) -> Function:
    """A bound ``optimizer.update`` would pass over the methods that we put in its class."""
    owner: Any = getattr(function, "__self__", None)
    if beneath(getattr(function, "__func__", function)) is beneath(
        getattr(type(owner), "update", None)
    ):
        return lambda *arguments, **named: type(owner).update(owner, *arguments, **named)
    return function
