"""The cuDNN library, through NVIDIA's frontend."""

import functools
import importlib
import importlib.util
import threading
from typing import Any

from chainer_deconv.core.errors import NotInstalled, Refusal
from chainer_deconv.devices.cuda import device as cuda

# A handle serves one thread at a time. Launches return at once, so one for each device will do.
lock = threading.RLock()

_FIRST_WITHOUT_OLD_GPUS = 91100  # 9.11


@functools.cache
def frontend() -> Any:
    cuda.count()
    if importlib.util.find_spec("cudnn") is None:
        raise NotInstalled(f"it needs cuDNN and its frontend: {cuda.EXTRAS}")
    return importlib.import_module("cudnn")


def describe() -> str:
    # This fails if the library is missing.
    return f"cuDNN {frontend().backend_version_string()}, frontend {frontend().__version__}"


@functools.cache
def handle(device: cuda.Gpu) -> Any:
    capability = device.limits.capability
    if capability < 75 and frontend().backend_version() >= _FIRST_WITHOUT_OLD_GPUS:
        raise Refusal(
            f"cuDNN has dropped compute capability {capability / 10} in 9.11; "
            "pip install '.[cuda12]' in a checkout brings 9.10"
        )
    with device.current():
        return frontend().create_handle()
