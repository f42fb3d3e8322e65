"""The settings that steer dispatch, from Chainer and the environment."""

import contextvars
import os
import sys
from typing import Any, NamedTuple

BACKEND_VARIABLE = "CHAINER_DECONV_BACKEND"
DEVICE_VARIABLE = "CHAINER_DECONV_OPENCL_DEVICE"
PATCH_VARIABLE = "CHAINER_DECONV_PATCH"
PROFILE_VARIABLE = "_CHAINER_DECONV_PROFILE"  # from the command to the program that it starts
SIMD_VARIABLE = "CHAINER_DECONV_SIMD"
THREADS_VARIABLE = "OMP_NUM_THREADS"

forced_backend: contextvars.ContextVar[str | None] = contextvars.ContextVar("backend", default=None)
forced_device: contextvars.ContextVar[str | None] = contextvars.ContextVar("device", default=None)

# Set only when the user asks: Chainer's own default, 8 MiB, would rule out cuDNN's fast plans.
workspace_limit: int | None = None

# All that a plan may depend on, for engine/src/key.hpp: Chainer's settings, context variables, and
# entries of dicts. os.environ.get would take a microsecond to find nothing.
CONFIGURED = (
    "autotune",
    "cudnn_deterministic",
    "use_cudnn",
    "use_cudnn_tensor_core",
    "use_ideep",
    "debug",
    "schedule_func",
)
FORCED = forced_backend, forced_device
_VARIABLES = BACKEND_VARIABLE, DEVICE_VARIABLE, SIMD_VARIABLE, THREADS_VARIABLE
_ENVIRONMENT, _KEYS = (
    vars(os.environ)["_data"],
    {name: os.environ.encodekey(name) for name in _VARIABLES},
)
PLACES = (globals(), "workspace_limit"), *[(_ENVIRONMENT, key) for key in _KEYS.values()]


class Settings(NamedTuple):
    """Each device fills in those that matter on it."""

    backend: str | None = None
    autotune: bool = False
    deterministic: bool = False
    use_cudnn: bool = True
    tensor_core: str = "auto"
    workspace_limit: int | None = None
    simd_level: str | None = None
    opencl_device: str | None = None


def variable(name: str) -> str | None:
    value = _ENVIRONMENT.get(_KEYS[name])
    return os.environ.decodevalue(value) if value else None


_FIRST_THREADS = variable(THREADS_VARIABLE)


def threads() -> str | None:
    """Dask leaves its workers' variables, a 1 among them, in the program that has started them."""
    value = variable(THREADS_VARIABLE)
    if value == "1" and "distributed" in sys.modules and "MALLOC_TRIM_THRESHOLD_" in os.environ:
        return _FIRST_THREADS
    return value


def simd_level() -> str | None:
    return variable(SIMD_VARIABLE)


def opencl_device() -> str | None:
    return forced_device.get() or variable(DEVICE_VARIABLE)


def backend() -> str | None:
    return forced_backend.get() or variable(BACKEND_VARIABLE)


def patch_request() -> list[str]:
    """The words of the variable that choose among the families. Neither "0" nor "1" does."""
    words = os.environ.get(PATCH_VARIABLE, "").replace(",", " ").split()
    return [] if words in (["0"], ["1"]) else words


def asks_for_patch() -> bool:
    return os.environ.get(PATCH_VARIABLE) == "1" or bool(patch_request())


def of_chainer() -> dict[str, Any]:
    """This thread's ``chainer.config``. Its attributes are too slow to read one by one."""
    local = getattr(sys.modules.get("chainer"), "config", None)
    return {} if local is None else local._global.__dict__ | local._local.__dict__
