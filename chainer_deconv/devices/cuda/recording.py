"""Work for a GPU, as CUDA graphs with actions of the host between them.

Nothing runs on the stream that captures. Each graph is launched on the caller's stream as soon as
it is complete, so making a recording also does its work, once.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.devices.drafts import JOIN

Action = Callable[[], object]

MOST_BRANCHES = 3  # for the gradients of x, W and b


class Recording:
    def __init__(self, device: Gpu) -> None:
        self.device, self.is_capturing = device, False
        self.actions: list[Action] = []
        self._owned: list[object] = []  # the memory, kernels and tables that the graphs use
        self._blocks: list[range] = []  # the addresses of that memory
        self._branches: list[Any] = []  # the streams that have forked from the one that captures

    def replay(self) -> None:
        for action in self.actions:
            action()

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """After an exception, the work since the last action has not been done."""
        cuda, owned = self.device.xp.cuda, self._owned
        self._home, allocate = cuda.get_current_stream(), cuda.get_allocator()

        def take(size: int) -> Any:
            with self._on(self._home):
                owned.append(pointer := allocate(size))
            self._blocks.append(range(pointer.ptr, pointer.ptr + size))
            return pointer

        # What is freed in this pool is reused only later in the same recording.
        self._stream, self._pool = cuda.Stream(non_blocking=True), cuda.MemoryPool(take)
        self._spares = [cuda.Stream(non_blocking=True) for _ in range(MOST_BRANCHES - 1)]
        self._begin()
        try:
            yield
            self._run(self._end().launch)
        finally:
            if self.is_capturing:
                with contextlib.suppress(RuntimeError):
                    self._end()
            del self._stream, self._pool, self._spares

    def between(self, action: Action) -> None:
        """Run it now, and at this point of each replay."""
        self._run(self._end().launch)
        try:
            self._run(action)
        finally:
            self._begin()

    def computed(self, function: Callable[..., Array], /, *arguments: Any, **named: Any) -> Array:
        """An array that each replay fills anew, at this point, with the function's result."""
        given, results, targets = [*map(self._borrowed, arguments)], list[Array](), list[Array]()

        def action() -> None:
            value = function(*given, **named)
            if not targets:
                is_new = self.device.is_plain(value) and not any(
                    value is each for each in (*given, *named.values())
                )
                with self._on(self._stream), self.device.xp.cuda.using_allocator(self._allocate):
                    results.append(
                        self.device.xp.empty(value.shape, value.dtype) if is_new else value
                    )
                targets.append(self._borrowed(results[0]) if is_new else None)
            if targets[0] is not None:
                targets[0][...] = value

        self.between(action)
        result = results.pop()
        return next(
            (own for own, each in zip(arguments, given, strict=True) if each is result), result
        )

    def branch(self, number: int) -> int:
        """The stream for one of several lists of kernels that may overlap, or for what follows."""
        if number == 0:
            self._fork = self._stream.record()
        elif number != JOIN:
            self._branches.append(stream := self._spares[number - 1])
            stream.wait_event(self._fork)
            return int(stream.ptr)
        while self._branches:
            self._stream.wait_event(self._branches.pop().record())
        return int(self._stream.ptr)

    def _borrowed(self, value: Any) -> Any:
        """An array of ours, without a claim on its memory. Later work may then reuse that."""
        if not (
            self.device.is_plain(value) and any(value.data.ptr in each for each in self._blocks)
        ):
            return value
        cuda = self.device.xp.cuda
        memory = cuda.UnownedMemory(value.data.ptr, value.nbytes, None, self.device.index)
        return self.device.xp.ndarray(
            value.shape, value.dtype, cuda.MemoryPointer(memory, 0), value.strides
        )

    @contextlib.contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        """Leaving ``with stream:`` would not bring back one that was chosen by ``use()``."""
        earlier = self.device.xp.cuda.get_current_stream()
        stream.use()
        try:
            yield
        finally:
            earlier.use()

    def _run(self, action: Action) -> None:
        action()
        self.actions.append(action)

    def _begin(self) -> None:
        self._stream.begin_capture()
        self._state = contextlib.ExitStack()
        self._state.enter_context(self._on(self._stream))
        self._state.enter_context(self.device.xp.cuda.using_allocator(self._allocate))
        self.is_capturing, self.device.in_use, self.device.branch = True, self._owned, self.branch

    def _end(self) -> Any:
        self.is_capturing, self.device.in_use, self.device.branch = False, None, None
        self._state.close()
        return self._stream.end_capture()

    def _allocate(self, size: int) -> Any:
        # Such work would run now, and never again.
        if self.device.xp.cuda.get_current_stream().ptr != self._stream.ptr:
            raise RuntimeError("work on another stream or GPU cannot be captured")
        return self._pool.malloc(size)
