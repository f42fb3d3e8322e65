"""Work for a GPU, as CUDA graphs with actions of the host between them.

Nothing runs on the stream that captures. Each graph is launched on the caller's stream as soon as
it is complete, so making a recording also does its work, once.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices.cuda.device import Gpu

Action = Callable[[], object]


class Recording:
    def __init__(self, device: Gpu) -> None:
        self.device, self.is_capturing = device, False
        self.actions: list[Action] = []
        self._owned: list[object] = []  # the memory, kernels and tables that the graphs use

    def replay(self) -> None:
        for action in self.actions:
            action()

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """After an exception, the work since the last action has not been done."""
        cuda, owned = self.device.xp.cuda, self._owned
        home, allocate = cuda.get_current_stream(), cuda.get_allocator()

        def take(size: int) -> Any:
            with home:
                owned.append(pointer := allocate(size))
            return pointer

        # What is freed in this pool is reused only later in the same recording.
        self._stream, self._pool = cuda.Stream(non_blocking=True), cuda.MemoryPool(take)
        self._begin()
        try:
            yield
            self._run(self._end().launch)
        finally:
            if self.is_capturing:
                with contextlib.suppress(RuntimeError):
                    self._end()
            del self._stream, self._pool

    def between(self, action: Action) -> None:
        """Run it now, and at this point of each replay."""
        self._run(self._end().launch)
        try:
            self._run(action)
        finally:
            self._begin()

    def computed(self, function: Callable[[], Array]) -> Array:
        """An array that each replay fills anew, at this point, with the function's result."""
        results: list[Array] = []

        def action() -> None:
            value = function()
            if not results:
                results.append(value)
            elif value is not results[0]:
                results[0][...] = value

        self.between(action)
        return results[0]

    def _run(self, action: Action) -> None:
        action()
        self.actions.append(action)

    def _begin(self) -> None:
        self._stream.begin_capture()
        self._state = contextlib.ExitStack()
        self._state.enter_context(self._stream)
        self._state.enter_context(self.device.xp.cuda.using_allocator(self._allocate))
        self.is_capturing, self.device.plans_in_use = True, self._owned

    def _end(self) -> Any:
        self.is_capturing, self.device.plans_in_use = False, None
        self._state.close()
        return self._stream.end_capture()

    def _allocate(self, size: int) -> Any:
        # Such work would run now, and never again.
        if self.device.xp.cuda.get_current_stream().ptr != self._stream.ptr:
            raise RuntimeError("work on another stream or GPU cannot be captured")
        return self._pool.malloc(size)
