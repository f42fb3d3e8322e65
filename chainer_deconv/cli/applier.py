"""``chainer-deconv apply``."""

import argparse
import contextlib
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from chainer_deconv import ops
from chainer_deconv.cli import archives
from chainer_deconv.cli.archives import Archive, Header
from chainer_deconv.core import settings
from chainer_deconv.core.arguments import parse_options
from chainer_deconv.core.dtypes import Array, tolerance
from chainer_deconv.core.errors import ArgumentError, Refusal
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import CPU, Device, gpu
from chainer_deconv.devices.cuda.device import count as count_gpus
from chainer_deconv.engine import backends
from chainer_deconv.engine.backends import using_backend
from chainer_deconv.operators.convolution.geometry import Role, deconvolution_geometry, spatial_axes

_KEYS, _PICTURE_KEYS = ["x", "W"], ["feature", "kernel"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source", type=Path, metavar="IN.npz", help="with x, W and perhaps b; or feature and kernel"
    )
    add("target", type=Path, metavar="OUT.npz", help="gets y; or output")
    sizes = "one number, or one for each axis with commas"
    for name in "stride", "pad", "dilate", "outsize":
        add(f"--{name}", metavar="N[,N...]", help=sizes + "; or same" * (name == "pad"))
    add("--groups", metavar="N")
    add("--backend", help=", ".join(backends.BACKENDS))
    add("--device", help="the index of a GPU; for opencl, a device's index or a part of its name")
    add("--check", action="store_true", help="compare with NumPy in float64; fail if they differ")


def apply(
    source: Path, target: Path, backend: str | None, device: str | None, check: bool, **sizes: Any
) -> int:
    """Run a deconvolution on the arrays of an .npz file."""
    try:
        options = {name: _numbers(name, text) for name, text in sizes.items() if text is not None}
        _apply(source, target, backend or settings.backend(), device, check, options)
    except (ArgumentError, Refusal, MemoryError) as error:
        print("error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 1
    return 0


def _apply(
    source: Path, target: Path, backend: str | None, device: str | None, check: bool, options: Any
) -> None:
    home = _home(backend, device)
    with Archive(source) as archive:
        archives.check_target(target, source)
        keys = _keys_in(archive)
        is_picture = keys == _PICTURE_KEYS
        headers = [archive.header(key) for key in keys]
        shapes = _from_picture(headers, options) if is_picture else [h.shape for h in headers]
        x, W, b = shapes[0], shapes[1], shapes[2] if shapes[2:] else None
        geometry = deconvolution_geometry(x, W, b, parse_options(spatial_axes(x), **options))
        _check_memory(headers, geometry.shape(Role.FINE), check)
        inputs = [archive.load(key) for key in keys]
    if is_picture:
        inputs = [np.moveaxis(inputs[0], -1, 0)[None], inputs[1].swapaxes(0, 1)]
    with using_backend(backend, device if backend == "opencl" else None), home.current():
        y = home.to_host(ops.deconvolution(*map(home.xp.asarray, inputs), **options))
    if check:
        _compare(y, inputs, options)
    key, y = ("output", np.moveaxis(y[0], 0, -1)) if is_picture else ("y", y)
    archives.save(target, key, y)
    unused = ", ".join(repr(each) for each in archive.keys if each not in keys)
    print(f"{target}: {key} {y.shape} {y.dtype}" + f"; not used: {unused}" * bool(unused))


def _numbers(name: str, text: str) -> Any:
    if name == "pad" and text.isalpha():
        return text
    try:
        numbers = tuple(map(int, text.split(",")))
    except ValueError:
        raise ArgumentError(f"--{name} {text!r}: must be whole numbers, with commas") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _home(backend: str | None, device: str | None) -> Device:
    """Where the arrays must go."""
    if backend is not None:
        backends.check_name("backend", backend)
        backends.require(backend)
    if backend is None or backends.BACKENDS[backend].home is CPU:
        if device is not None and backend != "opencl":
            raise ArgumentError(f"--device {device!r}: needs --backend opencl, cupy or cudnn")
        return CPU
    count = count_gpus()
    if device not in (None, *map(str, range(count))):
        raise ArgumentError(f"--device {device!r}: must be a GPU's index, from 0 to {count - 1}")
    return gpu(int(device or 0))


def _keys_in(archive: Archive) -> list[str]:
    complete = [keys for keys in (_KEYS, _PICTURE_KEYS) if set(keys) <= set(archive.keys)]
    if len(complete) != 1:
        found = ", ".join(map(repr, archive.keys)) or "no arrays"
        raise ArgumentError(
            f"{archive.path}: needs either 'x' and 'W', or 'feature' and 'kernel'; found {found}"
        )
    return complete[0] + ["b"] * (complete[0] == _KEYS and "b" in archive.keys)


def _from_picture(headers: list[Header], options: Any) -> list[Shape]:
    feature, kernel = (header.shape for header in headers)
    if (len(feature), len(kernel)) != (3, 4) or feature[2] != kernel[1]:
        raise ArgumentError(
            f"feature has shape {feature} and kernel {kernel}: they must be (h, w, c_in) and "
            "(c_out, c_in, kh, kw)"
        )
    if options.get("groups", 1) != 1:
        raise ArgumentError(f"--groups {options['groups']}: feature and kernel have only one group")
    return [(1, feature[2], *feature[:2]), (kernel[1], kernel[0], *kernel[2:])]


def _check_memory(headers: list[Header], y: Shape, check: bool) -> None:
    results = Header(y, headers[0].dtype)
    # An array that is converted exists twice for a moment. The check works on float64 copies.
    needed = sum(
        math.prod(each.shape)
        * (each.dtype.itemsize + (each.stored != each.dtype) * each.stored.itemsize + 8 * check)
        for each in (*headers, results)
    )
    if needed > (free := _free_memory()):
        raise MemoryError(
            f"an input of shape {headers[0].shape} and a result of shape {y} need "
            f"{needed / 2**30:,.1f} GiB of memory, but {free / 2**30:,.1f} GiB are free"
        )


def _free_memory() -> int:
    limits = [CPU.memory_bytes]
    for path, pattern, unit in (
        ("/proc/meminfo", r"MemAvailable: *(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
    ):
        with contextlib.suppress(OSError):
            limits += [int(size) * unit for size in re.findall(pattern, Path(path).read_text())]
    return min(limits)


def _compare(y: Array, inputs: list[Array], options: Any) -> None:
    with using_backend("numpy"), np.errstate(invalid="ignore"):
        expected = ops.deconvolution(*(each.astype(float) for each in inputs), **options)
        # Where the true result is not finite, y must not be either.
        beyond = ~np.isfinite(expected) & ~np.isfinite(y)
        peak = np.max(np.abs(expected), initial=0, where=~beyond)
        expected -= y
        error = np.max(np.abs(expected, out=expected), initial=0, where=~beyond) / (peak or 1)
    limit = tolerance([y.dtype])
    verdict = f"the error is {error:.2g} of the largest value, and the limit is {limit:g}"
    if not error <= limit:
        raise Refusal(f"the check failed, so nothing is written: {verdict}")
    print(f"check: {verdict}")
