"""Floating-point types, and the accuracy that each promises."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from chainer_deconv.core.errors import ArgumentError

Array = Any  # numpy.ndarray, cupy.ndarray or pyopencl.array.Array
Dtype = np.dtype[Any]


def check_dtype(name: str, dtype: Dtype) -> None:
    if dtype.kind != "f":
        raise ArgumentError(
            f"{name} has dtype {dtype}: must be float16, float32, float64 or longdouble; "
            f"convert it with {name}.astype('float32')"
        )


@functools.cache
def sum_dtype(dtype: Dtype) -> Dtype:
    return np.promote_types(dtype, np.float32)


def tolerance(dtypes: Iterable[Dtype], allows_tf32: bool = False) -> float:
    """The error, as a share of the largest value, beyond which a result is wrong."""
    narrowest = min(dtype.itemsize for dtype in dtypes)
    if narrowest == 2 or (narrowest == 4 and allows_tf32):
        return 5e-3
    return 1e-4 if narrowest == 4 else 1e-10
