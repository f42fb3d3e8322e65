"""The settings that steer dispatch, gathered from Chainer and the environment."""

import contextvars
import functools
import os
import re
import sys
from typing import Any, NamedTuple

BACKEND_VARIABLE = "CHAINER_DECONV_BACKEND"
DEVICE_VARIABLE = "CHAINER_DECONV_OPENCL_DEVICE"
PATCH_VARIABLE = "CHAINER_DECONV_PATCH"
SIMD_VARIABLE = "CHAINER_DECONV_SIMD"
_LOCAL_RANKS_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",  # such as "4(x2),3"
)

forced_backend: contextvars.ContextVar[str | None] = contextvars.ContextVar("backend", default=None)
forced_device: contextvars.ContextVar[str | None] = contextvars.ContextVar("device", default=None)

# Set only when the user asks: Chainer's own default, 8 MiB, would rule out cuDNN's fast plans.
workspace_limit: int | None = None


class Settings(NamedTuple):
    backend: str | None = None
    autotune: bool = False
    deterministic: bool = False
    use_cudnn: bool = True
    tensor_core: str = "auto"
    workspace_limit: int | None = None
    simd_level: str | None = None
    opencl_device: str | None = None


def simd_level() -> str | None:
    return os.environ.get(SIMD_VARIABLE) or None


def opencl_device() -> str | None:
    return forced_device.get() or os.environ.get(DEVICE_VARIABLE) or None


def backend() -> str | None:
    return forced_backend.get() or os.environ.get(BACKEND_VARIABLE) or None


@functools.cache
def local_ranks() -> int:
    """The MPI processes on this host, as their launcher reports them."""
    for name in _LOCAL_RANKS_VARIABLES:
        if count := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(count[0])
    return 1


def allowed_cores() -> int:
    """This process's share of the host."""
    own, ranks = _cores_of(0), local_ranks()
    # The launcher may have bound each rank to some of its own cores, or to none.
    return own if ranks == 1 else min(own, max(_cores_of(os.getppid()) // ranks, 1))


def _cores_of(process: int) -> int:
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def of_chainer() -> dict[str, Any]:
    """This thread's ``chainer.config``. Its attributes are too slow to read one by one."""
    local = getattr(sys.modules.get("chainer"), "config", None)
    return {} if local is None else {**local._global.__dict__, **local._local.__dict__}


def current(on_gpu: bool) -> Settings:
    if not on_gpu:
        if (forced := backend()) == "opencl":
            return Settings(forced, opencl_device=opencl_device())
        return Settings(forced, simd_level=simd_level())
    # If the program has not imported Chainer, it has configured nothing there.
    if not (chainer := of_chainer()):
        return Settings(backend())
    deterministic = bool(chainer["cudnn_deterministic"])
    return Settings(
        backend(),
        # Timings vary between runs, and so would the winner's rounding.
        bool(chainer["autotune"]) and not deterministic,
        deterministic,
        chainer["use_cudnn"] != "never",
        chainer["use_cudnn_tensor_core"],
        workspace_limit,
    )
