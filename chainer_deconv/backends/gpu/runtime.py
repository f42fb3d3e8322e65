"""Compile kernels through CuPy, and give them arrays in the form that they assume."""

import functools
from typing import Any

import cupy
import numpy as np

from chainer_deconv import disk_cache
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends.base import Plan, Problem, Refusal
from chainer_deconv.backends.gpu import compiling
from chainer_deconv.backends.portable import sources

ALIGNMENT = 16  # bytes
NULL = cupy.cuda.function.CIntptr(0)

nvrtc = cupy.cuda.nvrtc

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
def kernel(source: sources.Source, name: str, device: int, shared_bytes: int = 0) -> Any:
    """Call it with (grid, block, arguments, shared bytes). It runs on the current stream."""
    with cupy.cuda.Device(device):
        function = _module(source, device).get_function(name)
        if shared_bytes > 48 << 10:
            attribute = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cupy.cuda.driver.funcSetAttribute(function.ptr, attribute, shared_bytes)
    return function


@functools.lru_cache(maxsize=512)
def _module(source: sources.Source, device: int) -> Any:
    # RawKernel will not do: it cannot target sm_90a, and it flushes subnormal numbers to zero.
    text, gpu = source.text(compiling.DIALECT), cupy.cuda.Device(device)
    options = compiling.options(int(gpu.compute_capability), nvrtc.getSupportedArchs())
    key = repr((text, options, nvrtc.getVersion()))
    code = disk_cache.read(key)
    if code is None:
        code = _compile(text, options)
        disk_cache.write(key, code)
    module = cupy.cuda.Module()
    try:
        module.load(code)
    except cupy.cuda.driver.CUDADriverError as error:
        raise Refusal(f"the driver cannot load the kernel: {error}") from None
    return module


def _compile(text: str, options: tuple[str, ...]) -> bytes:
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program) if "sm_" in options[-1] else nvrtc.getPTX(program))
    except nvrtc.NVRTCError:
        raise Refusal(
            f"NVRTC cannot compile the kernel: {nvrtc.getProgramLog(program)[:500]}"
        ) from None
    finally:
        nvrtc.destroyProgram(program)


def by_value(numbers: Array) -> Any:
    """A kernel's argument, converted once. CuPy takes longer over that than over a launch."""
    return cupy.cuda.function.CNumpyArray(np.ascontiguousarray(numbers))


def packed(array: Array, dtype: Dtype) -> Array:
    """The array, or a copy, that is C-contiguous, aligned and of `dtype`."""
    if array.dtype == dtype and array._c_contiguous and array.data.ptr % ALIGNMENT == 0:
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
