"""How many cores this process should use."""

import contextlib
import contextvars
import functools
import os
import re
import sys
from collections.abc import Iterator

from chainer_deconv.devices.cpu import cgroups

_MPI_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH and Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",
)
_SLURM_VARIABLE = "SLURM_STEP_TASKS_PER_NODE"  # such as "4(x2),3"

# The processes of a cluster on this host, while this one works for it.
workers: contextvars.ContextVar[int | None] = contextvars.ContextVar("workers", default=None)


@contextlib.contextmanager
def shared_among(count: int | None) -> Iterator[None]:
    token = workers.set(count)
    try:
        yield
    finally:
        workers.reset(token)


def allowed_cores() -> int:
    """Those of its affinity, within its cgroup's quota and its MPI rank's share of the host."""
    own, (ranks, variable) = _cores_of(0), local_ranks()
    # A rank may be bound to some of the launcher's cores, or to none: either way it has a share.
    whole = own if ranks == 1 else max(_cores_of(_launcher(variable)), own)
    return min(own, max(min(whole, cgroups.cpu_quota()) // (workers.get() or ranks), 1))


def local_ranks() -> tuple[int, str]:
    """The MPI processes on this host, and the variable in which their launcher says so."""
    return _local_ranks("mpi4py.MPI" in sys.modules)


@functools.cache
def _local_ranks(uses_mpi: bool) -> tuple[int, str]:
    # Slurm sets its variable for every process in a step, also for one that runs alone.
    for name in (*_MPI_VARIABLES, *[_SLURM_VARIABLE] * uses_mpi):
        if count := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(count[0]), name
    return 1, ""


@functools.cache
def _launcher(variable: str) -> int:
    """The nearest ancestor that is not itself a part of this rank, as a wrapper script is."""
    process = os.getppid()
    with contextlib.suppress(OSError):
        while f"{variable}=".encode() in (cgroups.ROOT / f"proc/{process}/environ").read_bytes():
            process = int(
                (cgroups.ROOT / f"proc/{process}/stat").read_text().rpartition(")")[2].split()[1]
            )
    return process


def _cores_of(process: int) -> int:
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):
        return os.cpu_count() or 1
