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
from chainer_deconv.devices import drafts
from chainer_deconv.devices.base import STAY, Device
from chainer_deconv.devices.cuda import compiling
from chainer_deconv.devices.kernels import Limits, Source
from chainer_deconv.devices.slots import ALIGNMENT, Address, Number, Slot

EXTRAS = "pip install '.[cuda13]' in a checkout, or '.[cuda12]' for an older driver or GPU"

Kernel = Callable[[int, int, Sequence[Any]], None]
_Routine = Callable[[Sequence[Array], Sequence[Array], Any], None]
_CONFIGURED = operator.itemgetter(
    "autotune", "cudnn_deterministic", "use_cudnn", "use_cudnn_tensor_core"
)
_DEFAULT_SHARED_BYTES = 48 << 10  # that a kernel may use without asking, static and dynamic
# Nothing has run after these, and the context is still usable.
_REJECTIONS = "CUDA_ERROR_INVALID_VALUE", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"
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

    def __reduce__(self) -> tuple[Any, ...]:
        return _numbered, (self.index,)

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
    def memory_bytes(self) -> int:  # type: ignore[override]
        return int(self.facts["totalGlobalMem"])

    @functools.cached_property
    def current_stream(self) -> Any:
        return self.xp.cuda.get_current_stream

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

    def misalignment(self, array: Array) -> int:
        return int(array.data.ptr % ALIGNMENT)

    def maker(self, shape: Shape, dtype: Dtype) -> Callable[[], Array]:
        return functools.partial(self.xp.ndarray, shape, dtype)

    def is_plain(self, array: Any) -> bool:
        if type(array) is Slot:
            return array.device is self
        return type(array) is self.xp.ndarray and array.data.device_id == self.index

    def can_update(self, array: Any) -> bool:
        is_own = type(array) is self.xp.ndarray and array.data.device_id == self.index
        return bool(is_own and array._c_contiguous)

    def assign(self, target: Array, source: Array) -> None:
        target[...] = self.xp.asarray(source)

    def kernel(self, source: Source, name: str, shared_bytes: int = 0) -> Kernel:
        """Call it with the blocks, the threads and the arguments. It runs on the current stream."""
        function, driver = _kernel(self, source, name, shared_bytes), self.xp.cuda.driver

        def launch(blocks: int, threads: int, arguments: Sequence[Any]) -> None:
            if draft := drafts.current():
                shape = blocks, 1, 1, threads, 1, 1, shared_bytes
                sized = functools.partial(driver.launchKernel, function.ptr, *shape)
                draft.launches.append(drafts.Launch(drafts.GPU, sized, [*map(_late, arguments)]))
                return draft.owned.append((function, arguments))
            try:
                function((blocks,), (threads,), arguments, shared_bytes)
            except driver.CUDADriverError as error:
                if not str(error).startswith(_REJECTIONS):
                    raise
                raise Refusal(f"the driver rejects the launch of {name}: {error}") from None

        return launch

    def workspace(self, size: int) -> Any:
        """A pointer. The memory returns to CuPy's pool when nothing refers to it."""
        if draft := size and drafts.current():
            return draft.empty((size,), np.dtype("u1")).data
        return self.xp.cuda.alloc(size) if size else self.null

    def constant(self, array: Array) -> Array:
        """A copy of a host array that any stream may read."""
        copy = self.xp.asarray(array)
        self.xp.cuda.get_current_stream().synchronize()
        return copy

    def on_any_arrays(self, routine: _Routine, dtype: Dtype) -> _Routine:
        """Extend a routine with one output, whose arrays must be packed, aligned and of `dtype`."""

        def run(inputs: Sequence[Array], outputs: Sequence[Array], scalars: Any) -> None:
            (out,) = outputs
            is_fit = out.dtype == dtype and not self.misalignment(out)
            result = out if is_fit else self.empty(out.shape, dtype)
            routine([self.packed(each, dtype) for each in inputs], (result,), scalars)
            if result is not out:
                drafts.call(operator.setitem, out, ..., result)

        return run

    def graph_of(self, launch: Callable[[], object]) -> Any:
        """The kernels that a function launches, which do not run yet. It must allocate nothing."""
        earlier, stream = self.current_stream(), self.xp.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            stream.use()
            launch()
        finally:
            earlier.use()
            graph = stream.end_capture()
        return graph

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
        return self.xp.ndarray(shape, dtype)


gpu = functools.cache(Gpu)


def _numbered(index: int) -> Gpu:
    return gpu(index)


def _late(argument: Any) -> Any:
    """As a plan keeps it: its bytes, a slot's address, or a number of the call with its size."""
    if type(argument) in (Address, tuple):
        return argument
    if hasattr(argument, "mem"):  # an array that is there already, such as a frozen weight
        return np.uint64(argument.ptr).tobytes()
    return argument.array.tobytes()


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


def by_value(numbers: Any, dtype: str | Dtype) -> Any:
    """A number, or a tuple of them, as a kernel's argument."""
    if type(numbers) is Number:
        return numbers, np.dtype(dtype).itemsize
    return _converted(numbers, dtype, numbers == 0 and repr(numbers))  # Zero has a sign.


@functools.lru_cache(maxsize=4096)
def _converted(numbers: float | tuple[int, ...], dtype: str | Dtype, _: object) -> Any:
    """Once, since CuPy takes longer over that than over a launch."""
    return as_argument(np.array(numbers, dtype, ndmin=1))


def as_argument(array: Array) -> Any:
    """The bytes of a host array, as one argument of a kernel."""
    (argument := _argument_type()(array)).array = array
    return argument


@functools.cache
def _argument_type() -> Any:
    """Unlike CuPy's, it can show its array to a plan."""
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
        if shared_bytes:
            _reserve_shared_memory(device, function.ptr, shared_bytes)
    return function


def _reserve_shared_memory(device: Gpu, function: int, dynamic: int) -> None:
    driver, limit = device.xp.cuda.driver, device.limits.shared_per_block
    needed = dynamic + driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
    if needed > limit:
        raise Refusal(f"the kernel needs {needed} bytes of shared memory, and the GPU has {limit}")
    attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    # Another routine may share the function, and need more.
    if needed > _DEFAULT_SHARED_BYTES and dynamic > driver.funcGetAttribute(attribute, function):
        driver.funcSetAttribute(function, attribute, dynamic)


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
