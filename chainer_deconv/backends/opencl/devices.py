"""Find OpenCL devices, and their limits."""

import functools

import pyopencl as cl

from chainer_deconv import config
from chainer_deconv.arguments import ArgumentError
from chainer_deconv.backends.portable.launches import Limits


@functools.cache
def all_devices() -> list[cl.Device]:
    found = []
    for platform in cl.get_platforms():
        try:
            found += platform.get_devices()
        except cl.Error:  # A driver may be installed without its hardware.
            continue
    return list(dict.fromkeys(found))  # A driver may be registered twice.


def find(wanted: str | None) -> cl.Device:
    """By index or by a part of its name. The default is the first GPU, or else the first device."""
    devices = all_devices()
    if wanted is None:
        return next((each for each in devices if each.type & cl.device_type.GPU), devices[0])
    for index, device in enumerate(devices):
        name = f"{device.name} {device.platform.name}".casefold()
        if int(wanted) == index if wanted.isdecimal() else wanted.casefold() in name:
            return device
    listed = ", ".join(f"{index} ({device.name})" for index, device in enumerate(devices))
    raise ArgumentError(
        f"device={wanted!r} (or {config.DEVICE_VARIABLE}): must be the index of an OpenCL device, "
        f"or a part of its name; there are {listed}"
    )


@functools.cache
def queue_on(device: cl.Device) -> cl.CommandQueue:
    return cl.CommandQueue(cl.Context([device]))


def limits_of(device: cl.Device) -> Limits:
    threads = min(device.max_work_group_size, device.max_work_item_sizes[0])
    local, is_cpu = device.local_mem_size, bool(device.type & cl.device_type.CPU)
    return Limits(0, device.max_compute_units, local, local, threads, is_cpu)


def has_float64(device: cl.Device) -> bool:
    return "cl_khr_fp64" in device.extensions


def describe(device: cl.Device) -> str:
    limits = limits_of(device)
    return (
        f"{device.name} on {device.platform.name}, {device.opencl_c_version.strip()}; "
        f"{limits.multiprocessors} compute units, work-groups of {limits.threads}, "
        f"{limits.shared_per_block >> 10} KiB local, {device.global_mem_size >> 20} MiB global, "
        f"arrays up to {device.max_mem_alloc_size >> 20} MiB, "
        f"{'with' if has_float64(device) else 'no'} float64"
    )
