"""A GPU as a device: it compiles kernels with NVRTC, and launches them through CuPy."""

import contextlib
import functools
import importlib
import importlib.metadata
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_deconv.core import disk_cache, settings
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import NotInstalled, Refusal
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices.base import STAY, Device
from chainer_deconv.devices.cuda import compiling, tapes
from chainer_deconv.devices.cuda.tapes import ALIGNMENT
from chainer_deconv.devices.kernels import Limits, Source

EXTRAS = "pip install '.[cuda13]' in a checkout, or '.[cuda12]' for an older driver or GPU"

Kernel = Callable[[int, int, Sequence[Any]], None]
_Plan = Callable[[Sequence[Array], Sequence[Array], Any], None]
_CONFIGURED = operator.itemgetter(
    "autotune", "cudnn_deterministic", "use_cudnn", "use_cudnn_tensor_core"
)
_MOST_BYTES = 2**62  # CuPy's own count would overflow.
_CUDNN_PACKAGES = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "nvidia-cudnn-frontend")


class Gpu(Device):
    backends = "cupy", "cudnn"
    reads_any_strides = False
    placement = operator.attrgetter("dtype", "__class__", "_c_contiguous", "data.device_id")
    block_bytes = cache_bytes = 256 << 20
    small_size = 1 << 22
    index_dtype = np.dtype(np.int32)

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"GPU {index} (CuPy)"

    @functools.cached_property
    def xp(self) -> Any:
        return _cupy()

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        return dict(self.xp.cuda.runtime.getDeviceProperties(self.index))

    @functools.cached_property
    def limits(self) -> Limits:
        """Raises Refusal if our kernels cannot run here."""
        facts = self.facts
        if self.xp.cuda.runtime.is_hip or "sharedMemPerBlockOptin" not in facts:
            raise Refusal("our kernels are for NVIDIA's GPUs, and this CuPy is for ROCm")
        return Limits(
            10 * facts["major"] + facts["minor"],
            facts["multiProcessorCount"],
            facts["sharedMemPerBlockOptin"],
            facts["sharedMemPerMultiprocessor"],
        )

    @functools.cached_property
    def environment(self) -> tuple[object, ...]:
        """What a kernel's time depends on. Finding it must not load cuDNN, which is slow."""
        cuda, versions = self.xp.cuda, [self.xp.__version__]
        for package in _CUDNN_PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions.append(importlib.metadata.version(package))
        model = self.facts["name"], self.facts["multiProcessorCount"]
        return model, cuda.runtime.driverGetVersion(), cuda.nvrtc.getVersion(), versions

    @functools.cached_property
    def null(self) -> Any:
        return by_value(0, "i8")

    def current(self) -> contextlib.AbstractContextManager[Any]:
        cuda = self.xp.cuda
        return STAY if cuda.runtime.getDevice() == self.index else cuda.Device(self.index)

    def settings(self) -> settings.Settings:
        # If the program has not imported Chainer, it has configured nothing there.
        if not (chainer := settings.of_chainer()):
            return super().settings()
        return _settings(settings.backend(), settings.workspace_limit, *_CONFIGURED(chainer))

    def is_plain(self, array: Any) -> bool:
        return type(array) is self.xp.ndarray and array.data.device_id == self.index

    def can_update(self, array: Any) -> bool:
        is_own = type(array) is self.xp.ndarray and array.data.device_id == self.index
        return bool(is_own and array._c_contiguous)

    def assign(self, target: Array, source: Array) -> None:
        target[...] = self.xp.asarray(source)

    def kernel(self, source: Source, name: str, shared_bytes: int = 0) -> Kernel:
        """Call it with the blocks, the threads and the arguments. It runs on the current stream."""
        function = _kernel(self, source, name, shared_bytes)

        def launch(blocks: int, threads: int, arguments: Sequence[Any]) -> None:
            function((blocks,), (threads,), arguments, shared_bytes)
            if trace := tapes.current_trace():
                trace.launches.append(
                    tapes.Launched(function, blocks, threads, shared_bytes, arguments)
                )

        return launch

    def note_plan(self, plan: object, only_launches: bool) -> None:
        if self.plans_in_use is not None:
            self.plans_in_use.append(plan)
        if trace := tapes.current_trace():
            trace.plans.append(plan)
            trace.is_complete &= only_launches

    def workspace(self, size: int) -> Any:
        """A pointer. The memory returns to CuPy's pool when nothing refers to it."""
        return _noted(self.xp.cuda.alloc(size), size) if size else self.null

    def constant(self, array: Array) -> Array:
        """A copy of a host array that any stream may read."""
        copy = self.xp.asarray(array)
        self.xp.cuda.get_current_stream().synchronize()
        return copy

    def on_any_arrays(self, plan: _Plan, dtype: Dtype) -> _Plan:
        """Extend a plan with one output, whose arrays must be packed, aligned and of `dtype`."""

        def run(inputs: Sequence[Array], outputs: Sequence[Array], scalars: Any) -> None:
            (out,) = outputs
            result = out if out.dtype == dtype else self.xp.empty(out.shape, dtype)
            plan([packed(each, dtype) for each in inputs], (result,), scalars)
            if result is not out:
                out[...] = result

        return run

    def seconds(self, call: Callable[[], object]) -> float:
        """The GPU's time for the work that a call launches."""
        start, stop = self.xp.cuda.Event(), self.xp.cuda.Event()
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return float(self.xp.cuda.get_elapsed_time(start, stop)) / 1e3

    def _allocate(self, size: int, shape: Shape, dtype: Dtype, like: Array) -> Array:
        if size > _MOST_BYTES:
            raise MemoryError
        _noted((array := self.xp.ndarray(shape, dtype)).data, size)
        return array


gpu = functools.cache(Gpu)


def _noted(pointer: Any, size: int) -> Any:
    if trace := tapes.current_trace():
        trace.is_complete &= pointer.mem not in trace.sizes and pointer.ptr == pointer.mem.ptr
        trace.sizes[pointer.mem] = size
    return pointer


@functools.lru_cache(maxsize=256)
def _settings(backend: str | None, limit: int | None, *configured: Any) -> settings.Settings:
    autotune, deterministic, use_cudnn, tensor_core = configured
    # Timings vary between runs, and so would the winner's rounding.
    autotune = bool(autotune and not deterministic)
    return settings.Settings(
        backend, autotune, bool(deterministic), use_cudnn != "never", tensor_core, limit
    )


def count() -> int:
    """The number of GPUs, at least 1. This starts the driver."""
    runtime = _cupy().cuda.runtime
    if not runtime.driverGetVersion():
        raise NotInstalled("CuPy is there, but no NVIDIA driver")
    if not (found := runtime.getDeviceCount()):
        raise Refusal("CuPy finds no GPU")
    return int(found)


def describe() -> str:
    parts = [f"CuPy {_cupy().__version__}"]
    for device in map(gpu, range(count())):
        facts = device.facts
        parts.append(
            f"GPU {device.index} is {facts['name'].decode()} (compute capability "
            f"{facts['major']}.{facts['minor']}, {facts['totalGlobalMem'] / 2**30:.0f} GiB)"
        )
        try:
            capability = device.limits.capability
        except Refusal as refusal:
            parts.append(f"only the columns method runs on it, since {refusal}")
        else:
            compiling.options(capability, device.xp.cuda.nvrtc.getSupportedArchs())
    return "; ".join(parts)


def packed(array: Array, dtype: Dtype) -> Array:
    """The array, or else a copy, that is contiguous, aligned and of `dtype`."""
    if array.dtype == dtype and array._c_contiguous and array.data.ptr % ALIGNMENT == 0:
        return array
    return array.astype(dtype, order="C", copy=True)


@functools.lru_cache(maxsize=4096)
def by_value(numbers: float | tuple[int, ...], dtype: str | Dtype) -> Any:
    """A kernel's argument, converted once. CuPy takes longer over that than over a launch."""
    return as_argument(np.array(numbers, dtype, ndmin=1))


def as_argument(array: Array) -> Any:
    """The bytes of a host array, as one argument of a kernel."""
    (argument := _argument_type()(array)).array = array
    return argument


@functools.cache
def _argument_type() -> Any:
    """Unlike CuPy's, it can show its array to a tape."""
    return type("Argument", (_cupy().cuda.function.CNumpyArray,), {})


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        raise NotInstalled(f"it needs an NVIDIA GPU, its driver and CuPy: {EXTRAS}") from None


@functools.lru_cache(maxsize=1024)
def _kernel(device: Gpu, source: Source, name: str, shared_bytes: int) -> Any:
    with device.current():
        if isinstance(module := _module(device, source), Refusal):
            raise Refusal(*module.args)
        function = module.get_function(name)
        if shared_bytes > 48 << 10:
            driver = device.xp.cuda.driver
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(function.ptr, attribute, shared_bytes)
    return function


@functools.lru_cache(maxsize=512)
def _module(device: Gpu, source: Source) -> Any:
    """Or the Refusal, so that a source that does not compile is tried only once."""
    # RawKernel will not do: it cannot target sm_90a, and it flushes subnormal numbers to zero.
    cuda, text = device.xp.cuda, source.text(compiling.DIALECT)
    options = compiling.options(device.limits.capability, cuda.nvrtc.getSupportedArchs())
    key = repr((text, options, cuda.nvrtc.getVersion()))
    if (code := disk_cache.read(key)) is None:
        try:
            code = compiling.compile_text(cuda.nvrtc, text, options)
        except Refusal as refusal:
            return refusal
        disk_cache.write(key, code)
    module = cuda.Module()
    try:
        module.load(code)
    except cuda.driver.CUDADriverError as error:
        raise Refusal(f"the driver cannot load the kernel: {error}") from None
    return module
