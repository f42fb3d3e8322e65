"""Check and allocate NumPy, CuPy and PyOpenCL arrays, without importing the last two."""

import contextlib
import math
import os
import sys
from typing import Any

import numpy as np

from chainer_deconv.arguments import ArgumentError
from chainer_deconv.geometry import Shape

Array = Any  # numpy.ndarray, cupy.ndarray or pyopencl.array.Array
Dtype = np.dtype[Any]
Device = Any  # CPU, the number of a CUDA GPU, or an OpenCL queue

CPU = -1  # GPUs count from 0, as in Chainer

_STAY = contextlib.nullcontext()


def library(device: Device) -> str:
    """The name of the module whose arrays lie on a device."""
    if type(device) is not int:
        return "pyopencl.array"
    return "numpy" if device == CPU else "cupy"


def module(device: Device) -> Any:
    return sys.modules[library(device)]


def device_of(array: Array) -> Device:
    """None for anything but an array."""
    if isinstance(array, np.ndarray):
        return CPU
    if _is_instance(array, "cupy", "ndarray"):
        return array.data.device_id
    return array.queue if _is_instance(array, "pyopencl.array", "Array") else None


def _is_instance(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def device_name(device: Device) -> str:
    if type(device) is not int:
        return f"{device.device.name} (PyOpenCL)"
    return "the CPU (NumPy)" if device == CPU else f"GPU {device} (CuPy)"


def on_device(device: Device) -> contextlib.AbstractContextManager[Any]:
    if library(device) != "cupy" or module(device).cuda.runtime.getDevice() == device:
        return _STAY
    return module(device).cuda.Device(device)  # type: ignore[no-any-return]


def check(**named: Array | None) -> None:
    """Require floating-point arrays on one device. Only a bias may be None."""
    first = None
    for name, array in named.items():
        if array is None and name == "b":
            continue
        if array is None or (device := device_of(array)) is None:
            raise ArgumentError(
                f"{name} is a {type(array).__name__}: must be a NumPy or CuPy array, or a PyOpenCL "
                "array that has a queue"
            )
        check_dtype(name, array.dtype)
        first = first or (name, device)
        if device is not first[1] and not _share_memory(device, first[1]):
            raise ArgumentError(
                f"{name} is on {device_name(device)} but {first[0]} is on "
                f"{device_name(first[1])}: all arrays must be on one device"
                + ", in one context"
                * (type(device) is not int)
            )


def _share_memory(one: Device, other: Device) -> bool:
    if type(one) is int:
        return type(other) is int and one == other
    return type(other) is not int and bool(one.context == other.context)


def check_dtype(name: str, dtype: Dtype) -> None:
    if dtype.kind != "f":
        raise ArgumentError(
            f"{name} has dtype {dtype}: must be a floating-point type; "
            f"convert it with {name}.astype('float32')"
        )


def empty(shape: Shape, dtype: Dtype, device: Device, like: Array = None) -> Array:
    """PyOpenCL's way is that a result comes from the allocator of the operand that it is `like`."""
    size = math.prod(shape) * dtype.itemsize
    try:
        if type(device) is not int:
            if size <= device.device.max_mem_alloc_size:
                return module(device).empty(device, shape, dtype, allocator=like.allocator)
        # The system may promise memory that it does not have, and kill the process when it is used.
        elif size <= (HOST_MEMORY if device == CPU else 2**62):
            return module(device).empty(shape, dtype)
    except (MemoryError, getattr(sys.modules.get("pyopencl"), "MemoryError", MemoryError)):
        pass
    raise MemoryError(
        f"the result, of shape {shape} and dtype {dtype}, needs {size / 2**30:,.1f} GiB "
        f"({size} bytes), more than is free on {device_name(device)}"
    )


def _host_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return sys.maxsize


HOST_MEMORY = _host_memory()
