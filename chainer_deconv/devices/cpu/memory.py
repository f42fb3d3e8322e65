"""Reuse the memory of large results. Fresh pages would take up to a fifth of a training step."""

import collections
import threading
import weakref

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape, ceil_div

SMALLEST = 1 << 16  # bytes; the C library keeps smaller blocks itself
SPARE = 64 << 20  # bytes; blocks of one size lie idle while a model needs those of another
_LINE = 64  # Vectors are faster if they do not cross cache lines.


class Pool:
    """A block is idle from the moment that its array and all views of it are gone."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held, self.used, self.peak = limit, 0, 0, 0  # bytes
        self._idle: dict[int, list[memoryview]] = {}  # by size; the least recently used size first
        self._lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
        self._returned: collections.deque[weakref.ref[Array]] = collections.deque()
        self._lock = threading.Lock()

    def empty(self, size: int, shape: Shape, dtype: Dtype) -> Array:
        # Nobody waits: a signal's handler or a forked child would never get the lock.
        if size < SMALLEST or not self._lock.acquire(blocking=False):
            return np.empty(shape, dtype)
        try:
            step = 1 << (size.bit_length() - 3)
            if (block := self._take(ceil_div(size, step) * step)) is None:
                return np.empty(shape, dtype)
            # Views keep this array alive, and not just the block, since its base is no array.
            flat = np.frombuffer(block, dtype, size // dtype.itemsize)
            # The callback runs no Python, in which a Ctrl-C would get lost.
            watch = weakref.ref(flat, self._returned.append)
            self._lent[id(watch)] = watch, block
            self.used += len(block)
            self.peak = max(self.peak, self.used)
            return flat.reshape(shape)
        finally:
            self._lock.release()

    def release(self) -> None:
        """Give all idle blocks back to the system."""
        with self._lock:
            self._collect()
            self._shrink_to(0)
            self.peak = self.used

    def _take(self, size: int) -> memoryview | None:
        self._collect()
        if blocks := self._idle.get(size):
            return blocks.pop()
        needed = max(self.peak, self.used + size)  # at one time
        self._shrink_to(min(needed + min(needed, needed // 4 + SPARE), self.limit) - size)
        if self.held + size > self.limit:
            return None
        try:
            memory = np.empty(size + _LINE, np.uint8)
        except MemoryError:
            self._shrink_to(0)
            return None
        self.held += size
        return memory[-memory.ctypes.data % _LINE :][:size].data

    def _collect(self) -> None:
        while self._returned:
            _, block = self._lent.pop(id(self._returned.popleft()))
            self.used -= len(block)
            self._idle[len(block)] = blocks = self._idle.pop(len(block), [])
            blocks.append(block)

    def _shrink_to(self, size: int) -> None:
        for own, blocks in list(self._idle.items()):
            while blocks and self.held > size:
                del blocks[0]
                self.held -= own
