"""Launch the kernels of bias.cu."""

import functools
import math
from typing import Any

import cupy
import numpy as np

from chainer_deconv.arrays import Array
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.backends.gpu import runtime
from chainer_deconv.backends.gpu.sources import source
from chainer_deconv.phases import ceil_div

_THREADS = 256
_PACKETS_PER_BLOCK = 4 * _THREADS
_BLOCKS_TO_FILL_A_GPU = 4096


def add_bias(array: Array, bias: Array) -> None:
    """Both arrays are packed, and of one dtype."""
    width, length = _packets(array)
    count = array.size // width
    _kernel("add_bias", array.itemsize, width, array.data.device_id)(
        (ceil_div(count, _PACKETS_PER_BLOCK),), (_THREADS,), (array, bias, count, len(bias), length)
    )


def sum_channels(array: Array, out: Array) -> None:
    dtype = np.promote_types(array.dtype, out.dtype)
    array = runtime.packed(array, dtype)
    width, length = _packets(array)
    channels, count = len(out), len(array) * length
    parts = min(ceil_div(count, _PACKETS_PER_BLOCK), ceil_div(_BLOCKS_TO_FILL_A_GPU, channels))
    sums = cupy.empty((channels, parts), sum_dtype(dtype))
    totals = out if out.dtype == dtype else cupy.empty(channels, dtype)
    _kernel("sum_parts", dtype.itemsize, width, array.data.device_id)(
        (channels, parts), (_THREADS,), (array, sums, count, length)
    )
    _kernel("sum_totals", dtype.itemsize, width, array.data.device_id)(
        (channels,), (_THREADS,), (sums, totals, parts)
    )
    if totals is not out:
        out[...] = totals


def _packets(array: Array) -> tuple[int, int]:
    """The widest packet that no channel's end splits, and a channel's length in such packets."""
    length = math.prod(array.shape[2:])
    width = math.gcd(length, runtime.ALIGNMENT // array.itemsize)
    return width, length // width


@functools.cache
def _kernel(name: str, item_bytes: int, width: int, device: int) -> Any:
    text = source(["gpu/bias.cu"], ITEM_BYTES=item_bytes, WIDTH=width, THREADS=_THREADS)
    return runtime.kernel(text, name, device)
