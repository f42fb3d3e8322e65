"""Find OpenCL devices."""

import functools
import importlib
import importlib.util
from typing import Any

from chainer_deconv.core import settings
from chainer_deconv.core.errors import ArgumentError, NotInstalled


@functools.cache
def all_devices() -> list[Any]:
    if importlib.util.find_spec("pyopencl") is None:
        raise NotInstalled("it needs an OpenCL driver, and pip install '.[opencl]' in a checkout")
    cl, found = importlib.import_module("pyopencl"), []
    for platform in _listed(cl, cl.get_platforms):
        found += _listed(cl, platform.get_devices)  # A driver may be there without its hardware.
    if not found:
        raise NotInstalled("PyOpenCL finds no device: it needs your GPU's OpenCL driver, or PoCL")
    return list(dict.fromkeys(found))  # A driver may be registered twice.


def find(wanted: str | None) -> Any:
    """By index or by a part of its name. The default is the first GPU, or else the first device."""
    devices, cl = all_devices(), importlib.import_module("pyopencl")
    if wanted is None:
        return next((each for each in devices if each.type & cl.device_type.GPU), devices[0])
    for index, device in enumerate(devices):
        name = f"{device.name} {device.platform.name}".casefold()
        if int(wanted) == index if wanted.isdecimal() else wanted.casefold() in name:
            return device
    listed = ", ".join(f"{index} ({device.name})" for index, device in enumerate(devices))
    raise ArgumentError(
        f"device={wanted!r} (or {settings.DEVICE_VARIABLE}): must be the index of an OpenCL "
        f"device, or a part of its name; there are {listed}"
    )


def has_float64(device: Any) -> bool:
    return "cl_khr_fp64" in device.extensions


def most_threads(device: Any) -> int:
    return int(min(device.max_work_group_size, device.max_work_item_sizes[0]))


def describe() -> str:
    chosen = find(settings.opencl_device())
    lines = [f"PyOpenCL {importlib.import_module('pyopencl').VERSION_TEXT}"]
    lines += [
        f"{index}{' (chosen)' * (device == chosen)}: {device.name} on {device.platform.name}, "
        f"{device.opencl_c_version.strip()}; {device.max_compute_units} compute units, "
        f"work-groups of {most_threads(device)}, {device.local_mem_size >> 10} KiB local, "
        f"{device.global_mem_size >> 20} MiB global, arrays up to "
        f"{device.max_mem_alloc_size >> 20} MiB, {'with' if has_float64(device) else 'no'} float64"
        for index, device in enumerate(all_devices())
    ]
    return "\n".join(lines)


def _listed(cl: Any, query: Any) -> list[Any]:
    try:
        return list(query())
    except cl.Error:
        return []
