"""Compile and launch kernels through PyOpenCL, and give them arrays in the form they assume."""

import functools
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from chainer_deconv.arguments import ArgumentError
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends.base import Refusal
from chainer_deconv.backends.portable.sources import Source, source
from chainer_deconv.phases import ceil_div

_DIALECT = ("opencl/dialect.h",)

_launching = threading.Lock()  # A kernel holds its arguments between setting them and its launch.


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


def launch(
    queue: cl.CommandQueue,
    function: cl.Kernel,
    items: int,
    group: int | None,
    arguments: Sequence[Any],
    after: Sequence[cl.Event],
) -> cl.Event:
    with _launching:
        for index, argument in enumerate(arguments):
            function.set_arg(index, argument)
        return cl.enqueue_nd_range_kernel(
            queue, function, (items,), (group,) if group else None, None, after
        )


def allocate(queue: cl.CommandQueue, allocator: Any, size: int) -> Any:
    _check_size(queue, size)
    return allocator(size) if allocator else cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)


def empty(queue: cl.CommandQueue, allocator: Any, shape: tuple[int, ...], dtype: Dtype) -> Array:
    _check_size(queue, math.prod(shape) * dtype.itemsize)
    return cl.array.empty(queue, shape, dtype, allocator=allocator)


def upload(queue: cl.CommandQueue, array: Array, dtype: Dtype) -> Array:
    copy = empty(queue, None, array.shape, dtype)
    cl.enqueue_copy(queue, copy.data, np.ascontiguousarray(array, dtype))
    return copy


def packed(queue: cl.CommandQueue, array: Array, dtype: Dtype) -> Array:
    """The array, or a copy, that is C-contiguous, starts its buffer and is of `dtype`."""
    if array.dtype == dtype and array.flags.c_contiguous and not array.offset:
        return array
    copy = empty(queue, array.allocator, array.shape, dtype)
    pack(queue, array, copy)
    return copy


def pack(queue: cl.CommandQueue, array: Array, out: Array) -> None:
    item = array.dtype.itemsize
    if any(number % item for number in (array.offset, *array.strides)):
        raise ArgumentError(
            f"an array has offset {array.offset} and strides {array.strides}: on an OpenCL device "
            f"they must be multiples of its item size, {item}"
        )
    code = source(["opencl/pack.cl"], ITEM_BYTES=out.dtype.itemsize, FROM_BYTES=item, RANK=out.ndim)
    view = [array.offset // item, *array.shape, *(stride // item for stride in array.strides)]
    arguments = array.base_data, out.data, np.array(view, "i8")
    items = ceil_div(out.size, 256) * 256  # so that the driver can choose large work-groups
    out.add_event(
        launch(queue, kernel(code, "pack", queue, 1), items, None, arguments, array.events)
    )


def _check_size(queue: cl.CommandQueue, size: int) -> None:
    if size > (most := queue.device.max_mem_alloc_size):
        raise MemoryError(
            f"an array needs {size} bytes, but {queue.device.name} allows at most {most}: "
            "use a smaller batch, or tiled()"
        )
