"""Launch the kernels of bias.cu."""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from chainer_deconv.arrays import Array
from chainer_deconv.backends.gpu import runtime
from chainer_deconv.backends.portable.sources import source
from chainer_deconv.geometry import Shape
from chainer_deconv.phases import ceil_div

_THREADS = 256
_PACKETS_PER_BLOCK = 4 * _THREADS
_BLOCKS_TO_FILL_A_GPU = 4096

_Launcher = Callable[[Any, Any], None]  # takes two device pointers


def add_bias(array: Array, bias: Array | None, slope: float) -> None:
    """Both arrays are packed, and of one dtype."""
    add = _adder(array.shape, array.itemsize, array.data.device_id, slope)
    add(array.data, runtime.NULL if bias is None else bias.data)


def sum_channels(array: Array, out: Array) -> None:
    dtype = np.promote_types(array.dtype, out.dtype)
    array = runtime.packed(array, dtype)
    totals = out if out.dtype == dtype else cupy.empty(len(out), dtype)
    _summer(array.shape, dtype.itemsize, array.data.device_id)(array.data, totals.data)
    if totals is not out:
        out[...] = totals


@functools.lru_cache(maxsize=1024)
def _adder(shape: Shape, item_bytes: int, device: int, slope: float) -> _Launcher:
    width, length = _packets(shape, item_bytes)
    count = math.prod(shape) // width
    add = _kernel("add_bias", item_bytes, width, device, slope != 1)
    grid, sizes = (ceil_div(count, _PACKETS_PER_BLOCK),), _numbers(count, shape[1], length)
    sizes.append(runtime.by_value(np.array(slope, f"f{max(item_bytes, 4)}")))
    return lambda array, bias: add(grid, (_THREADS,), (array, bias, *sizes))


@functools.lru_cache(maxsize=1024)
def _summer(shape: Shape, item_bytes: int, device: int) -> _Launcher:
    width, length = _packets(shape, item_bytes)
    channels, count = shape[1], shape[0] * length
    parts = min(ceil_div(count, _PACKETS_PER_BLOCK), ceil_div(_BLOCKS_TO_FILL_A_GPU, channels))
    sum_parts = _kernel("sum_parts", item_bytes, width, device)
    sum_totals = _kernel("sum_totals", item_bytes, width, device)
    *sizes, part_count = _numbers(count, length, parts)

    def launch(array: Any, totals: Any) -> None:
        sums = cupy.cuda.memory.alloc(channels * parts * max(item_bytes, 4))
        sum_parts((channels, parts), (_THREADS,), (array, sums, *sizes))
        sum_totals((channels,), (_THREADS,), (sums, totals, part_count))

    return launch


def _packets(shape: Shape, item_bytes: int) -> tuple[int, int]:
    """The widest packet that no channel's end splits, and a channel's length in such packets."""
    length = math.prod(shape[2:])
    width = math.gcd(length, runtime.ALIGNMENT // item_bytes)
    return width, length // width


def _numbers(*numbers: int) -> list[Any]:
    return [runtime.by_value(np.array(number, "i8")) for number in numbers]


def _kernel(name: str, item_bytes: int, width: int, device: int, rectified: bool = False) -> Any:
    constants = {"ITEM_BYTES": item_bytes, "WIDTH": width, "RECTIFIED": rectified}
    files = ["portable/kernels/activation.h", "gpu/bias.cu"]
    return runtime.kernel(source(files, THREADS=_THREADS, **constants), name, device)
