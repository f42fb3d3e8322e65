"""Run a model on an input that comes chunk by chunk."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from chainer_deconv import freezing
from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device
from chainer_deconv.freezing.program import Program, Recent
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.streaming import analysis
from chainer_deconv.streaming.schedule import Schedule
from chainer_deconv.tracing import Input
from chainer_deconv.tracing.trace import Trace, Untraceable

MOST_PROGRAMS = 256  # each for one length of a chunk, at one place in the model's period

Axes = int | Sequence[int | None]


def streamed(model: Callable[..., Any], axis: Axes = -1) -> "Stream":
    """Run a trained model chunk by chunk, with the results that it gives for the whole input.

    Each layer keeps its own context, so nothing is computed twice. :doc:`streaming` tells more.

    Args:
        model: A link, a function, or a :func:`frozen` one. Streams of that share its weights.
        axis: The time axis of the inputs that have three axes or more. Or a sequence, with an axis
            for each array among the arguments, and ``None`` for one that has no time.

    Returns:
        A function with the model's arguments, which gives every output that is final by now. Its
        ``finish()`` gives the rest, and ``reset()`` drops it. Both start a new stream. From the
        first chunk on, ``delay`` is the look-ahead in steps of the first input.

    >>> stream = chainer_deconv.streamed(L.Deconvolution1D(2, 1, ksize=8, stride=4, pad=2))
    >>> [stream(np.ones((1, 2, 3), "f")).shape[2] for _ in range(2)], stream.finish().shape[2]
    ([10, 12], 2)
    >>> stream.delay
    1
    """
    entries = axis if isinstance(axis, list | tuple) else [axis]
    if not (all(each is None or type(each) is int for each in entries) and {*entries} - {None}):
        raise ArgumentError(
            f"axis={axis!r}: must be an integer, or have an integer or None for each array"
        )
    return Stream(freezing.frozen(model), tuple(axis) if entries is axis else axis)


class Shared:
    """What the streams of one model have in common, for one form of arguments."""

    def __init__(self, schedule: Schedule, device: Device, axes: Sequence[int | None]) -> None:
        self.schedule, self.device, self.axes = schedule, device, axes
        self.programs = Recent(MOST_PROGRAMS)

    @functools.cached_property
    def delay(self) -> int:
        return self.schedule.delay

    def step(self, position: Shape, lengths: Shape | None) -> tuple[Program, Shape]:
        """And the position after it."""

        def make() -> tuple[Program, Shape]:
            later = tuple(map(sum, zip(position, lengths or position, strict=True)))
            return Program(
                self.schedule.advance(position, lengths), self.device
            ), self.schedule.reduced(later)

        return self.programs.get((position, lengths), make)  # type: ignore[no-any-return]


class Stream:
    def __init__(self, net: freezing.Frozen, axis: Axes) -> None:
        self._net, self._axis = net, axis
        self._shared: Shared | None = None
        self.reset()

    @property
    def delay(self) -> int | None:
        return self._shared.delay if self._shared else None

    def reset(self) -> None:
        self._form: object = None  # of the arguments, apart from their lengths
        self._position, self._contexts, self._timeless = (
            tuple[int, ...](),
            list[Array](),
            list[Array](),
        )

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        structure, leaves, arrays = freezing.taken_apart(arguments, named)
        shared = self._shared if self._form else None
        axes = shared.axes if shared and len(arrays) == len(shared.axes) else self._axes_of(arrays)
        form = _form_of(structure, leaves, axes)
        if shared is None:
            shared = self._net.streams.get(
                form, lambda: self._analyse(structure, leaves, arrays, axes)
            )
        elif form != self._form:
            raise ArgumentError(
                f"a chunk has {_told(form)}: must be like the first, {_told(self._form)}"
            )
        lengths = tuple(
            [x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None]
        )
        program, position = shared.step(self._position or (0,) * len(lengths), lengths)
        found, count = program(*arrays, *self._contexts), len(shared.schedule.trace.outputs)
        self._shared, self._form, self._position, self._contexts = (
            shared,
            form,
            position,
            [*found[count:]],
        )
        self._timeless = [x.copy() for x, axis in zip(arrays, axes, strict=True) if axis is None]
        return structures.rebuilt(shared.schedule.trace.structure, found)

    def finish(self) -> Any:
        if not (shared := self._shared):
            raise ArgumentError(
                "finish() came before the first chunk: the results' shapes are unknown"
            )
        if self._form:
            found = shared.step(self._position, None)[0](*self._timeless, *self._contexts)
        else:
            found = [shared.device.empty(*each) for each in shared.schedule.empty_results()]
        self.reset()
        return structures.rebuilt(shared.schedule.trace.structure, found)

    def _axes_of(self, arrays: Sequence[Array]) -> list[int | None]:
        if isinstance(self._axis, int):
            least = min(max([x.ndim for x in arrays], default=0), 3)
            given: Sequence[int | None] = [self._axis if x.ndim >= least else None for x in arrays]
        else:
            given = self._axis
        pairs = [*zip(arrays, given, strict=False)]
        if len(given) != len(arrays) or any(
            axis is not None and not -x.ndim <= axis < x.ndim for x, axis in pairs
        ):
            raise ArgumentError(
                f"axis={self._axis!r}: must fit arrays of shapes {[x.shape for x in arrays]}"
            )
        return [None if axis is None else axis % x.ndim for x, axis in pairs]

    def _analyse(
        self,
        structure: Any,
        leaves: Sequence[Any],
        arrays: Sequence[Array],
        axes: Sequence[int | None],
    ) -> Shared:
        device = freezing.one_device(arrays)

        def trace(lengths: Sequence[int]) -> Trace:
            remaining = iter(lengths)
            inputs = (
                Input([next(remaining) if i == axis else n for i, n in enumerate(x.shape)], x.dtype)
                for x, axis in zip(arrays, axes, strict=True)
            )
            return self._net.trace(
                device,
                structure,
                [next(inputs) if isinstance(each, ARRAYS) else each for each in leaves],
            )

        lengths = [x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None]
        try:
            return Shared(
                analysis.schedule(trace, self._net.optimized, axes, lengths), device, axes
            )
        except Untraceable as error:
            raise error.told("streamed", error.cure) from None


def _form_of(structure: Any, leaves: Sequence[Any], axes: Sequence[int | None]) -> tuple[Any, ...]:
    remaining, found = iter(axes), []
    for leaf in leaves:
        key: Any = freezing.key_of(leaf)
        if isinstance(leaf, ARRAYS):
            axis = next(remaining)
            key = tuple(["time" if i == axis else n for i, n in enumerate(key[0])]), *key[1:]
        found.append(key)
    return repr(structure), *found


def _told(form: Any) -> str:
    return ", ".join(
        f"{each[0]} {each[1]}" if isinstance(each, tuple) and each[2:] else repr(each)
        for each in form[1:]
    )
