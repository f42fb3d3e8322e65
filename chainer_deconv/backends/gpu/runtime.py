"""Compile kernels through CuPy, and give them arrays in the form that they assume."""

import functools
from typing import Any

import cupy

from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends.base import Plan, Problem
from chainer_deconv.backends.gpu.sources import OPTIONS, Source

ALIGNMENT = 16  # bytes

if cupy.cuda.runtime.getDeviceCount() == 0:
    raise RuntimeError("CuPy finds no GPU")


def describe_devices() -> str:
    described = []
    for device in range(cupy.cuda.runtime.getDeviceCount()):
        facts = cupy.cuda.runtime.getDeviceProperties(device)
        described.append(
            f"GPU {device} is {facts['name'].decode()} (compute capability "
            f"{facts['major']}.{facts['minor']}, {facts['totalGlobalMem'] / 2**30:.0f} GiB)"
        )
    return "; ".join(described)


@functools.lru_cache(maxsize=1024)
def kernel(source: Source, name: str) -> Any:
    return cupy.RawKernel(source.text(), name, options=OPTIONS)


def packed(array: Array, dtype: Dtype) -> Array:
    """The array, or a copy, that is C-contiguous, aligned and of `dtype`."""
    if array.dtype == dtype and array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0:
        return array
    return array.astype(dtype, order="C", copy=True)


def on_any_arrays(problem: Problem, plan: Plan) -> Plan:
    """Extend a plan that takes packed arrays of the problem's common dtype."""
    dtype = problem.dtype

    def run(first: Array, second: Array, bias: Array | None, out: Array) -> None:
        result = out if out.dtype == dtype else cupy.empty(out.shape, dtype)
        bias = None if bias is None else packed(bias, dtype)
        plan(packed(first, dtype), packed(second, dtype), bias, result)
        if result is not out:
            out[...] = result

    return run
