"""Keep rankings on disk, as JSON."""

import functools
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from chainer_deconv.core import disk_cache
from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.operator import Operator
from chainer_deconv.engine.tuning import Timing


def load(operator: Operator, size_class: Any, settings: Settings) -> list[Timing]:
    try:
        rows = json.loads(disk_cache.read(_key(operator, size_class, settings)) or "[]")
        return [
            Timing(str(backend), str(name), float(time), str(remark))
            for backend, name, time, remark in rows
        ]
    except (TypeError, ValueError):
        return []


def save(operator: Operator, size_class: Any, settings: Settings, timings: list[Timing]) -> None:
    disk_cache.write(_key(operator, size_class, settings), json.dumps(timings).encode())


@functools.cache
def fingerprint(operator: Operator) -> str:
    """Changes with the files of this operator, and not with those of any other."""
    folder = Path(sys.modules[operator.package].__path__[0])
    files = [
        f for f in sorted(folder.rglob("*")) if f.suffix in (".py", ".cu", ".cuh", ".cl", ".h")
    ]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _key(operator: Operator, size_class: Any, settings: Settings) -> str:
    # GPUs of one model share their rankings.
    problem = size_class._replace(device=size_class.device.environment)
    return repr((operator.package, fingerprint(operator), problem, settings))
