"""Offer kernels as candidates, for arrays on an OpenCL device or on the host."""

import functools

import numpy as np
import pyopencl as cl

from chainer_deconv import arrays, config
from chainer_deconv.arrays import Array
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Plan, Problem, Refusal
from chainer_deconv.backends.halves import assign
from chainer_deconv.backends.opencl import devices, planning, runtime
from chainer_deconv.backends.portable.launches import Recipe
from chainer_deconv.config import Settings

# Only Chainer asks for this, on the host, where it takes less time than a copy to the device.
sum_channels = columns.sum_channels

if not devices.all_devices():
    raise RuntimeError("no OpenCL platform has a device")


def describe() -> str:
    chosen = devices.find(config.opencl_device())
    lines = [f"PyOpenCL {cl.VERSION_TEXT}"]
    for index, device in enumerate(devices.all_devices()):
        lines.append(f"{index}{' (chosen)' * (device == chosen)}: {devices.describe(device)}")
    return "\n".join(lines)


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    on_host = problem.device == arrays.CPU
    queue = devices.queue_on(devices.find(settings.opencl_device)) if on_host else problem.device
    if problem.dtype.itemsize > 8:
        raise Refusal(f"OpenCL has no {problem.dtype}: convert the arrays to float32")
    if problem.dtype.itemsize == 8 and not devices.has_float64(queue.device):
        raise Refusal(f"{queue.device.name} has no float64: convert the arrays to float32")
    if not (on_host or all(dtype.isnative for dtype in problem.dtypes)):
        raise Refusal("arrays on an OpenCL device must have the host's byte order")
    return [
        Candidate(
            f"{recipe.name} on {queue.device.name}",
            functools.partial(_plan, problem, queue, recipe),
        )
        for recipe in planning.recipes(problem, devices.limits_of(queue.device))
    ]


def _plan(problem: Problem, queue: cl.CommandQueue, recipe: Recipe) -> Plan:
    launches = [
        (runtime.kernel(recipe.source, name, queue, threads), blocks * threads, threads)
        for name, blocks, threads, _ in recipe.launches
    ]
    numbers = (
        np.array(recipe.sizes, f"i{recipe.number_bytes}"),
        problem.sum_dtype.type(problem.slope),
    )
    dtype = problem.dtype
    is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE

    def on_packed(inputs: list[Array], out: Array) -> None:
        size = recipe.scratch_bytes
        scratch = runtime.allocate(queue, out.allocator, size) if size else None
        buffers = [None if each is None else each.data for each in (*inputs, out)]
        events = [event for each in inputs if each is not None for event in each.events]
        for kernel, items, group in launches:
            arguments = *buffers, scratch, *numbers
            events = [runtime.launch(queue, kernel, items, group, arguments, events)]
        out.add_event(events[0])

    def on_device(inputs: list[Array], out: Array) -> None:
        result = (
            out if out.dtype == dtype else runtime.empty(queue, out.allocator, out.shape, dtype)
        )
        on_packed([x if x is None else runtime.packed(queue, x, dtype) for x in inputs], result)
        if result is not out:
            runtime.pack(queue, result, out)
        if not is_in_order:
            cl.enqueue_barrier(queue)  # A pool may hand out the scratch again.

    def on_host(inputs: list[Array], out: Array) -> None:
        result = runtime.empty(queue, None, out.shape, dtype)
        on_packed([x if x is None else runtime.upload(queue, x, dtype) for x in inputs], result)
        if out.dtype == dtype:
            cl.enqueue_copy(queue, out, result.data)
        else:
            assign(out, result.get())

    def run(first: Array, second: Array, bias: Array | None, out: Array) -> None:
        try:
            (on_host if problem.device == arrays.CPU else on_device)([first, second, bias], out)
        except cl.MemoryError as error:
            raise MemoryError(f"{queue.device.name} is out of memory ({error})") from None
        except cl.Error as error:
            raise Refusal(f"the driver could not run it ({error})") from None

    return run
