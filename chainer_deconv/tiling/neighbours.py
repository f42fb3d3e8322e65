"""How many of Dask's processes share this one's cores."""

import contextlib
import functools
import multiprocessing
import os
import socket
import sys
import time
from typing import Any

_REMEMBERED = 5  # seconds; workers come and go


def count() -> int | None:
    """None if Dask runs in threads of the program's own process."""
    with contextlib.suppress(ValueError, KeyError):  # This is no worker of a cluster.
        distributed = sys.modules["distributed"]
        distributed.get_worker()
        return _in_cluster(distributed.get_client(), int(time.monotonic() / _REMEMBERED))
    return _in_pool(os.getppid()) if multiprocessing.parent_process() else None


def place() -> tuple[str, int, set[int]]:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    return socket.gethostname(), os.getpid(), cores


@functools.lru_cache(maxsize=1)
def _in_cluster(client: Any, period: int) -> int:
    """A process may have several workers, and may be bound to cores of its own."""
    (host, _, cores), others = place(), client.run(place, on_error="ignore").values()
    return len({pid for there, pid, own in others if there == host and cores & set(own)}) or 1


def _in_pool(parent: int) -> int:
    """The pool starts its processes one by one, so they are counted for each tile."""
    import psutil

    found = 0
    for each in psutil.Process(parent).children():
        with contextlib.suppress(psutil.Error):
            found += not any("resource_tracker" in word for word in each.cmdline())
    return found or 1
