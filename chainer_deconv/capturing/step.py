"""One captured call of a function."""

import traceback
from collections.abc import Callable
from typing import Any

import chainer

from chainer_deconv.capturing import values
from chainer_deconv.capturing.interception import intercepting
from chainer_deconv.capturing.journal import Journal
from chainer_deconv.capturing.watch import Watch
from chainer_deconv.core import structures
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.devices.cuda.recording import Recording
from chainer_deconv.graph.origin import is_users


class Reports(chainer.Reporter):
    """It keeps what the step reports. Hooks run again, and so report for themselves."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording, self.found = recording, list[tuple[Any, Any]]()
        self.outer = chainer.reporter._get_reporters()[-1:]

    def report(self, reported: dict[str, Any], observer: Any = None) -> None:
        if self.recording.is_capturing:
            self.found.append((values.detached(reported), observer))
        for outer in () if self.recording.is_capturing else self.outer:
            outer.report(reported, observer)


class Step:
    """Making it runs the function, once."""

    def __init__(
        self, function: Callable[..., Any], structure: Any, leaves: list[Any], device: Gpu
    ) -> None:
        self.recording, self.watch, self.replays = Recording(device), Watch(), 0
        self.leaves, reports = [values.stand_in(leaf) for leaf in leaves], Reports(self.recording)
        arrays = [values.array_in(leaf) for leaf in self.leaves]
        arguments, named = structures.rebuilt(structure, self.leaves)
        self.watch.read_variables(function)
        self.journal, gradients = Journal(), [*map(values.gradient_in, self.leaves)]
        try:
            with (
                reports,
                intercepting(self.recording, self.watch, self.journal),
                self.recording.making(),
            ):
                self.result = values.detached(function(*arguments, **named))
        except BaseException as error:
            self.watch.undo()
            if isinstance(error, RuntimeError) and "captur" in str(error).lower():
                raise RuntimeError(f"{_line_of(error)} cannot be captured: {error}") from error
            raise
        self.recording.actions.append(self.watch.writes())
        self.watch.close()
        self.reports = reports.found
        self.journal.note(
            "what it returns or reports", [self.result, [each for each, _ in self.reports]]
        )
        self.gradients = [(i, own) for i, own in enumerate(gradients) if own is not None]
        given = [values.array_in(leaf) for leaf in leaves]
        self.inputs = [(i, own) for i, own in enumerate(arrays) if own is not None]
        # A function may write to its arguments. NaN counts as a change, which costs only a copy.
        self.outputs = [(i, own) for i, own in self.inputs if (own != given[i]).any()]

    def replay(self, leaves: list[Any]) -> Any:
        for i, own in self.inputs:
            own[...] = values.array_in(leaves[i])
        for i, own in self.gradients:
            own[...] = leaves[i].grad
        self.watch.bring_gradients()
        self.recording.replay()
        self.replays += 1
        return self.finish(leaves)

    def finish(self, leaves: list[Any]) -> Any:
        """Hand out copies of what the graphs have left in their own memory."""
        for i, own in self.outputs:
            values.array_in(leaves[i])[...] = own
        for leaf, own in zip(leaves, self.leaves, strict=True):
            if own is not leaf and isinstance(own, chainer.Variable):
                leaf.grad = values.detached(own.grad, copy=True)
        for reported, observer in self.reports if chainer.reporter._get_reporters() else ():
            chainer.report(values.detached(reported, copy=True), observer)
        return values.detached(self.result, copy=True)


def _line_of(error: BaseException) -> str:
    """The innermost one of the user's code."""
    lines = [
        f"{frame.f_code.co_filename}:{number}"
        for frame, number in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    return lines[-1] if lines else "the function"
