"""What our kernels need of a call, and the sizes from which they are faster than Chainer."""

from collections.abc import Callable

import numpy as np
from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import Declined
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.operations import base

# The least sizes on a CPU, in units of its `small_size`.
SEVERAL_PASSES = 1  # Chainer goes over the array several times, or NumPy is slow at its dtype.
ONE_PASS = 4  # NumPy runs at memory speed, so only threads and the pool gain.
FAST_IN_NUMPY = 512  # Its own tanh is vectorised, and does less for small arguments.

# The least lengths of a row, in units of the device's `shortest_row`. Each row has a fixed cost.
ANY_ROW = 1 / 4  # Chainer's own code is slow on all rows.
WHOLE_VECTORS = 1
SUMMED_ROW = 2  # It ends in sums across a vector's lanes.
NORMALIZED_ROW = 4  # It is read three times, with a square root in between.

TOO_SMALL = "it is so small that Chainer is as fast"

_FLOATS = {np.dtype(letter) for letter in "efd"}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def require_size(array: Array, least: float = SEVERAL_PASSES, size: int | None = None) -> None:
    least = least if array.dtype.itemsize > 2 else min(least, SEVERAL_PASSES)
    if (array.size if size is None else size) < least * CPU.small_size and device_of(array).is_host:
        raise Declined(TOO_SMALL)


def require_floats(*arrays: Array) -> None:
    device = device_of(arrays[0])
    for array in arrays:
        if not device.is_plain(array):
            raise Declined("its arrays are not all plain, aligned and on one device")
        if array.dtype not in _FLOATS or not array.size:
            raise Declined("an array is empty, or not float16, float32 or float64")
    if device.is_host and intel64.should_use_ideep(">=auto"):
        raise Declined("it runs on iDeep")


def require_rows(*arrays: Array) -> None:
    """NumPy would follow another order of the axes, where vectors would gather."""
    for array in arrays:
        if (
            not array.flags.c_contiguous
            and (shortest := device_of(array).shortest_row)
            and (array.shape[-1] < shortest or array.strides[-1] not in (0, array.itemsize))
        ):
            raise Declined("an array's last axis is short, or not contiguous")


def require_long(array: Array, length: int, least: float = WHOLE_VECTORS) -> None:
    require(length >= least * device_of(array).shortest_row, "its rows are short")


def by_library(function: Callable[..., Array], shape: Shape, dtype: Dtype, *arrays: Array) -> Array:
    """For small work that has no kernel here."""
    return base.by_library(
        lambda _, *given: [function(*given)], [base.Spec(shape, dtype)], *arrays
    )[0]
