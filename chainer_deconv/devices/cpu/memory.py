"""Reuse the memory of large results. Fresh pages would take up to a fifth of a training step."""

import collections
import contextlib
import os
import sys
import threading
import time
import weakref

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape, ceil_div

SMALLEST = 1 << 16  # bytes; the C library keeps smaller blocks itself
SPARE = 64 << 20  # bytes; blocks of one size lie idle while a model needs those of another
PATIENCE = 2.0  # seconds without a request, after which idle blocks go back to the system
_LINE = 64  # Vectors are faster if they do not cross cache lines.


class Pool:
    """A block is idle from the moment that its array and all views of it are gone."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held, self.used, self.peak = limit, 0, 0, 0  # bytes
        self._idle: dict[int, list[memoryview]] = {}  # by size; the least recently used size first
        self._lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
        self._returned: collections.deque[weakref.ref[Array]] = collections.deque()
        self._requests = 0
        self.start_anew()

    def start_anew(self) -> None:
        """A forked child has no thread that would release the lock, or watch for a pause."""
        self._lock, self._is_watched = threading.Lock(), False

    def empty(self, size: int, shape: Shape, dtype: Dtype) -> Array:
        # A signal's handler would wait for its own thread.
        if size < SMALLEST or self._lock.locked():
            return np.empty(shape, dtype)
        with self._lock:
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

    def release(self) -> None:
        """Give all idle blocks back to the system."""
        with self._lock:
            self._collect()
            self._shrink_to(0)
            self.peak, self._idle = self.used, {}

    def _take(self, size: int) -> memoryview | None:
        self._requests += 1
        self._collect()
        if blocks := self._idle.get(size):
            return blocks.pop()
        limit = 0 if _is_capped() else self.limit
        needed = max(self.peak, self.used + size)  # at one time
        self._shrink_to(min(needed + min(needed, needed // 4 + SPARE), limit) - size)
        if self.held + size > limit:
            return None
        try:
            memory = np.empty(size + _LINE, np.uint8)
        except MemoryError:
            self._shrink_to(0)
            return None
        self.held += size
        if not self._is_watched:
            with contextlib.suppress(RuntimeError):  # There may be no more threads.
                threading.Thread(
                    target=self._watch, name="chainer-deconv pool", daemon=True
                ).start()
                self._is_watched = True
        return memory[-memory.ctypes.data % _LINE :][:size].data

    def _watch(self) -> None:
        while True:
            requests = self._requests
            time.sleep(PATIENCE)
            if requests == self._requests:
                self.release()
            with self._lock:
                if not self.held:
                    self._is_watched = False
                    return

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


def for_this_process(memory_bytes: int) -> Pool:
    pool = Pool(limit=min(memory_bytes // 8, 4 << 30))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pool.start_anew)
    return pool


def _is_capped() -> bool:
    """Under ``ulimit -v`` or ``-d``, an idle block could make NumPy's next allocation fail."""
    if sys.platform == "win32":
        return False
    import resource

    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in kinds)
