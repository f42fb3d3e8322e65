"""Replay a step of inference or training as CUDA graphs."""

import collections
import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from chainer_deconv import patching
from chainer_deconv.capturing import interception, values
from chainer_deconv.capturing.step import Step
from chainer_deconv.core import settings
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import device_of
from chainer_deconv.graph.calls import is_watched

NORMAL_CALLS = 2  # The first makes parameters and states, and the second meets old gradients.
MOST_STEPS, MOST_KEYS = 8, 256

Function = Callable[..., Any]


def captured(function: Function) -> Function:
    """Run a function's work on a GPU as CUDA graphs, without its Python.

    For each set of shapes and dtypes, two calls run normally and the third is captured. Later
    ones copy their arguments in and replay it. :doc:`capturing` says what a replay follows, and
    what cannot be captured. On NumPy arrays, it just calls the function.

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
    wait: int = NORMAL_CALLS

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
        structure, leaves = values.flattened((arguments, named))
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
            if entry.step:
                return entry.step.replay(leaves)
            # Chainer's own layers call on much that cannot be captured.
            with contextlib.nullcontext() if patching.patched() else patching.patch():
                if entry.calls < entry.wait:
                    result = values.detached(self.function(*arguments, **named))
                    entry.calls += 1
                    return result
                kept = [each for each in self.entries.values() if each.step]
                for other in kept[: 1 - MOST_STEPS]:
                    other.drop(f"it takes more than {MOST_STEPS} sets of shapes in turn")
                entry.step = Step(self.function, structure, leaves, device)
                return entry.step.finish(leaves)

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
    if getattr(function, "__func__", function) is getattr(type(owner), "update", None):
        return lambda *arguments, **named: type(owner).update(owner, *arguments, **named)
    return function
