"""One object for each device. Only this package knows which arrays lie where."""

import importlib
import sys

import numpy as np

from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices.base import Device
from chainer_deconv.devices.cpu.device import CPU
from chainer_deconv.devices.cuda.device import gpu
from chainer_deconv.devices.slots import Slot

__all__ = ["CPU", "Device", "check", "device_of", "find_device", "gpu"]

_CUPY_ARRAYS: set[type] = set()  # the types that have been seen


def find_device(value: object) -> Device | None:
    """None for anything but an array."""
    array: Array = value
    if type(value) is Slot:
        return value.device  # type: ignore[no-any-return]
    if type(value) in _CUPY_ARRAYS:
        return gpu(array.data.device_id)
    if isinstance(value, np.ndarray):
        return CPU
    if _is_instance(value, "cupy", "ndarray"):
        _CUPY_ARRAYS.add(type(value))
        return gpu(array.data.device_id)
    if _is_instance(value, "pyopencl.array", "Array") and array.queue:
        found: Device = importlib.import_module(f"{__name__}.opencl.device").on(array.queue)
        return found
    return None


def device_of(array: Array, name: str = "an array") -> Device:
    if (device := find_device(array)) is None:
        raise ArgumentError(
            f"{name} is a {type(array).__name__}: must be a NumPy or CuPy array, or a PyOpenCL "
            "array that has a queue"
        )
    return device


def check(**named: Array | None) -> Device:
    """Require floating-point arrays on one device, and return it. Only a bias may be None."""
    first, home = "", None
    for name, array in named.items():
        if array is None and name == "b":
            continue
        device = device_of(array, name)
        check_dtype(name, array.dtype)  # type: ignore[union-attr]
        if home is None:
            first, home = name, device
        elif device is not home and not device.shares_memory_with(home):
            raise ArgumentError(
                f"{name} is on {device.name} but {first} is on {home.name}: all arrays must be on "
                "one device, in one context"
            )
    assert home is not None
    return home


def _is_instance(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))
