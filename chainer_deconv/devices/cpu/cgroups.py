"""The limits that Linux's control groups set for this process, in either version."""

import functools
import math
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


@functools.cache
def cpu_quota() -> int:
    """In whole cores."""
    found = _settings("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min(
        [math.ceil(int(each[0]) / int(each[1])) for each in found if each[1:]], default=sys.maxsize
    )


def memory_limit() -> int:
    found = _settings("memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([int(each[0]) for each in found], default=sys.maxsize)


def _settings(controller: str, old: list[str], new: list[str]) -> Iterator[list[str]]:
    """The numbers in some files of this process's groups and their ancestors."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # A mount of version 1 may name its controllers in another order.
        mounts = (
            (ROOT / "sys/fs/cgroup").glob(f"*{controller}*")
            if controllers
            else [ROOT / "sys/fs/cgroup"]
        )
        for mount in mounts:
            for group in Path(path), *Path(path).parents:
                files = [
                    mount / group.relative_to("/") / name for name in (old if controllers else new)
                ]
                numbers = " ".join(map(_text, files)).split()
                if numbers and numbers[0].isdecimal():
                    yield numbers


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
