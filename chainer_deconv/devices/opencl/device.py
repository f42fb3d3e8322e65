"""An OpenCL queue as a device: it compiles and launches kernels through PyOpenCL."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError, Refusal
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.base import Device
from chainer_deconv.devices.kernels import Launch, Limits, Source, source
from chainer_deconv.devices.opencl import platforms

Launcher = Callable[[Sequence[Any], Sequence[cl.Event]], cl.Event]  # arguments, events to wait for

_DIALECT = ("devices/opencl/dialect.h",)

_launching = threading.Lock()  # A kernel holds its arguments between setting them and its launch.


class Queue(Device):
    xp = pyopencl.array
    backends = ("opencl",)
    in_chainer = False

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.hardware = queue, queue.device
        self.name = f"{queue.device.name} (PyOpenCL)"
        units, local = queue.device.max_compute_units, queue.device.local_mem_size
        is_cpu = bool(queue.device.type & cl.device_type.CPU)
        self.limits = Limits(0, units, local, local, platforms.most_threads(queue.device), is_cpu)

    def shares_memory_with(self, other: Device) -> bool:
        return isinstance(other, Queue) and bool(other.queue.context == self.queue.context)

    def check_dtype(self, dtype: Dtype) -> None:
        if dtype.itemsize > 8:
            raise Refusal(f"OpenCL has no {dtype}: convert the arrays to float32")
        if dtype.itemsize == 8 and not platforms.has_float64(self.hardware):
            raise Refusal(f"{self.hardware.name} has no float64: convert the arrays to float32")

    def launcher(self, code: Source, launch: Launch, any_group: bool = False) -> Launcher:
        """With `any_group`, the driver chooses the size of the work-groups."""
        function = kernel(code, launch.kernel, self.queue, 1 if any_group else launch.threads)
        sizes = (launch.blocks * launch.threads,), None if any_group else (launch.threads,)

        def run(arguments: Sequence[Any], after: Sequence[cl.Event]) -> cl.Event:
            with _launching:
                for index, argument in enumerate(arguments):
                    function.set_arg(index, argument)
                return cl.enqueue_nd_range_kernel(self.queue, function, *sizes, None, after)

        return run

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around the launches of one call."""
        try:
            yield
            if self.queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                cl.enqueue_barrier(self.queue)  # A pool may hand out the workspace again.
        except cl.MemoryError as error:
            raise MemoryError(f"{self.hardware.name} is out of memory ({error})") from None
        except cl.Error as error:
            raise Refusal(f"the driver could not run it ({error})") from None

    def workspace(self, size: int, like: Array) -> Any:
        return self.empty((size,), np.dtype("u1"), like).data if size else None

    def packed(self, array: Array, dtype: Dtype | None = None) -> Array:
        """The array, or a copy here, that is C-contiguous, starts its buffer and is of `dtype`."""
        is_here, dtype = not isinstance(array, np.ndarray), array.dtype if dtype is None else dtype
        if is_here and array.dtype == dtype and array.flags.c_contiguous and not array.offset:
            return array
        copy = self.empty(array.shape, dtype, array)
        self.assign(copy, array)
        return copy

    def assign(self, target: Array, source: Array) -> None:
        """The target is packed. One of the two may be on the host."""
        if isinstance(source, np.ndarray):
            cl.enqueue_copy(self.queue, target.data, np.ascontiguousarray(source, target.dtype))
        elif not isinstance(target, np.ndarray):
            self._pack(target, source)
        elif target.dtype == source.dtype:
            cl.enqueue_copy(self.queue, target, source.data)
        else:
            target[...] = source.get()

    def _pack(self, target: Array, array: Array) -> None:
        item = array.dtype.itemsize
        if any(number % item for number in (array.offset, *array.strides)):
            raise ArgumentError(
                f"an array has offset {array.offset} and strides {array.strides}: on an OpenCL "
                f"device they must be multiples of its item size, {item}"
            )
        types = {"ITEM_BYTES": target.dtype.itemsize, "FROM_BYTES": item}
        code = source(["devices/opencl/pack.cl"], RANK=target.ndim, **types)
        view = [array.offset // item, *array.shape, *(stride // item for stride in array.strides)]
        launch = self.launcher(code, Launch("pack", ceil_div(target.size, 256), 256), True)
        target.add_event(launch((array.base_data, target.data, np.array(view, "i8")), array.events))

    def _allocate(self, size: int, shape: Shape, dtype: Dtype, like: Array) -> Array:
        if size > self.hardware.max_mem_alloc_size:
            raise MemoryError
        try:
            return self.xp.empty(
                self.queue, shape, dtype, allocator=getattr(like, "allocator", None)
            )
        except cl.MemoryError:
            raise MemoryError from None


on = functools.lru_cache(maxsize=64)(Queue)


def serving(home: Device, settings: Settings) -> Queue:
    """The arrays' own queue or, for arrays on the host, ours on the device that the user names."""
    return home if isinstance(home, Queue) else _own_queue(platforms.find(settings.opencl_device))


@functools.cache
def _own_queue(hardware: cl.Device) -> Queue:
    return on(cl.CommandQueue(cl.Context([hardware])))


@functools.lru_cache(maxsize=1024)
def kernel(code: Source, name: str, queue: cl.CommandQueue, threads: int) -> cl.Kernel:
    found = cl.Kernel(_program(code, queue.context, queue.device), name)
    most = found.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device)
    if threads > most:
        raise Refusal(f"the driver runs {name} in work-groups of at most {most}, not {threads}")
    return found


@functools.lru_cache(maxsize=512)
def _program(code: Source, context: cl.Context, device: cl.Device) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # Some drivers always have remarks.
        try:
            return cl.Program(context, code.text(_DIALECT)).build(["-cl-std=CL1.2", "-w"], [device])
        except cl.Error as error:
            raise Refusal(f"the driver cannot compile the kernel: {str(error)[:500]}") from None
