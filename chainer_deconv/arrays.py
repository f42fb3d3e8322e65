"""Check and allocate NumPy and CuPy arrays, without importing CuPy."""

import contextlib
import math
import os
import sys
from typing import Any

import numpy as np

from chainer_deconv.arguments import ArgumentError
from chainer_deconv.geometry import Shape

Array = Any  # numpy.ndarray or cupy.ndarray
Dtype = np.dtype[Any]

CPU = -1  # GPUs count from 0, as in Chainer

_STAY = contextlib.nullcontext()


def module(device: int) -> Any:
    return np if device == CPU else sys.modules["cupy"]


def device_of(array: Array) -> int:
    return CPU if isinstance(array, np.ndarray) else int(array.data.device_id)


def device_name(device: int) -> str:
    return "the CPU (NumPy)" if device == CPU else f"GPU {device} (CuPy)"


def on_device(device: int) -> contextlib.AbstractContextManager[Any]:
    if device == CPU or module(device).cuda.runtime.getDevice() == device:
        return _STAY
    return module(device).cuda.Device(device)  # type: ignore[no-any-return]


def check(**named: Array | None) -> None:
    """Require floating-point arrays on one device. Only a bias may be None."""
    cupy_array = getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)
    first = None
    for name, array in named.items():
        if array is None and name == "b":
            continue
        if not isinstance(array, (np.ndarray, cupy_array)):
            raise ArgumentError(
                f"{name} is a {type(array).__name__}: must be a NumPy or CuPy array"
            )
        check_dtype(name, array.dtype)
        device = device_of(array)
        first = first or (name, device)
        if device != first[1]:
            raise ArgumentError(
                f"{name} is on {device_name(device)} but {first[0]} is on "
                f"{device_name(first[1])}: all arrays must be on one device"
            )


def check_dtype(name: str, dtype: Dtype) -> None:
    if dtype.kind != "f":
        raise ArgumentError(
            f"{name} has dtype {dtype}: must be a floating-point type; "
            f"convert it with {name}.astype('float32')"
        )


def empty(shape: Shape, dtype: Dtype, device: int) -> Array:
    size = math.prod(shape) * dtype.itemsize
    # The system may promise memory that it does not have, and kill the process when it is used.
    if size <= (_HOST_MEMORY if device == CPU else 2**62):
        try:
            return module(device).empty(shape, dtype)
        except MemoryError:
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


_HOST_MEMORY = _host_memory()
