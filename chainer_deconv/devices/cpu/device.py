"""The host as a device."""

import contextlib
import functools
import math
import operator
import os
import sys
from collections.abc import Callable

import numpy as np

from chainer_deconv.core import settings
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.base import Device
from chainer_deconv.devices.cpu import cgroups, memory, native
from chainer_deconv.devices.slots import Slot

_HALF_AND_SINGLE = {np.dtype("float16"), np.dtype("float32")}


class Cpu(Device):
    name = "the CPU (NumPy)"
    xp = np
    backends = "native", "numpy"
    backends_if_forced = ("opencl",)
    is_host, shortest_row = True, 8
    placement = operator.attrgetter("dtype", "__class__", "flags.behaved")
    block_bytes, cache_bytes = 12 << 20, 1 << 20
    small_size = 1 << 14
    index_dtype = np.dtype(np.intp)

    def __init__(self) -> None:
        try:
            self.memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (AttributeError, ValueError, OSError):
            self.memory_bytes = sys.maxsize
        self.pool = memory.for_this_process(min(self.memory_bytes, cgroups.memory_limit()))

    def __reduce__(self) -> str:
        return "CPU"

    def settings(self) -> settings.Settings:
        if (forced := settings.backend()) == "opencl":
            return settings.Settings(forced, opencl_device=settings.opencl_device())
        return settings.Settings(forced, simd_level=settings.simd_level())

    def is_plain(self, array: object) -> bool:
        if type(array) is Slot:
            return array.device is self
        return type(array) is np.ndarray and array.flags.aligned

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def misalignment(self, array: Array) -> int:
        return 0 if array.flags.aligned else 1

    def maker(self, shape: Shape, dtype: Dtype) -> Callable[[], Array]:
        if (size := math.prod(shape) * dtype.itemsize) < memory.SMALLEST:
            return functools.partial(np.empty, shape, dtype)
        return functools.partial(self.pool.empty, size, shape, dtype)

    def can_update(self, array: object) -> bool:
        return type(array) is np.ndarray and array.flags.behaved

    def assign(self, target: Array, source: Array) -> None:
        # NumPy converts float16 one number at a time.
        if (
            {target.dtype, source.dtype} == _HALF_AND_SINGLE
            and source.flags.aligned
            and target.size
        ):
            with contextlib.suppress(Refusal):
                native.core().copy(native.level(None).name, 1, source, target)
                return
        target[...] = source

    def to_host(self, array: Array) -> Array:
        return array

    def _allocate(self, size: int, shape: Shape, dtype: Dtype, like: Array) -> Array:
        # The system may promise memory that it does not have, and kill the process when it is used.
        if size > self.memory_bytes:
            raise MemoryError
        return self.pool.empty(size, shape, dtype)


CPU = Cpu()


def describe() -> str:
    return f"NumPy {np.__version__}"
