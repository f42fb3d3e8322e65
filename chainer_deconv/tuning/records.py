"""Keep rankings on disk, as JSON."""

import contextlib
import functools
import importlib.metadata
import json

from chainer_deconv import arrays, disk_cache
from chainer_deconv.backends.base import Problem
from chainer_deconv.backends.portable import sources
from chainer_deconv.config import Settings
from chainer_deconv.tuning.choice import Timing

_CUDNN_PACKAGES = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "nvidia-cudnn-frontend")


def load(size_class: Problem, settings: Settings) -> list[Timing]:
    try:
        rows = json.loads(disk_cache.read(_key(size_class, settings)) or "[]")
        return [
            Timing(str(backend), str(name), float(time), str(remark))
            for backend, name, time, remark in rows
        ]
    except (TypeError, ValueError):
        return []


def save(size_class: Problem, settings: Settings, timings: list[Timing]) -> None:
    disk_cache.write(_key(size_class, settings), json.dumps(timings).encode())


def _key(size_class: Problem, settings: Settings) -> str:
    return repr((size_class._replace(device=0), settings, environment(size_class.device)))


@functools.cache
def environment(device: int) -> tuple[object, ...]:
    """All else that a ranking depends on. Finding it must not load cuDNN, which is slow."""
    cupy, versions = arrays.module(device), []
    for package in _CUDNN_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(importlib.metadata.version(package))
    facts = cupy.cuda.runtime.getDeviceProperties(device)
    cuda = cupy.cuda.runtime.driverGetVersion(), cupy.cuda.nvrtc.getVersion(), cupy.__version__
    return facts["name"], facts["multiProcessorCount"], cuda, versions, sources.fingerprint()
