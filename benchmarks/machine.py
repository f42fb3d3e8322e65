"""The device under test: its clock, its memory and its ceilings."""

import ctypes
import math
import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chainer
import numpy as np
import torch

from chainer_deconv import devices

PRECISIONS = {"float32": "float32", "tf32": "float32", "float16": "float16"}  # to the dtype


class Machine:
    def __init__(
        self,
        on_gpu: bool,
        precision: str,
        autotune: bool,
        opencl: bool = False,
        patched: bool = False,
    ) -> None:
        self.patched = patched  # whether ours is Chainer's own function, patched
        self.on_gpu, self.precision, self.dtype = on_gpu, precision, np.dtype(PRECISIONS[precision])
        self.xp = chainer.backends.cuda.cupy if on_gpu else np
        self.torch_device = "cuda" if on_gpu else "cpu"
        self.threads = torch.get_num_threads()
        self.opencl: Any = None  # a queue, on the device that the environment chooses
        if opencl:
            import pyopencl.tools

            from chainer_deconv.core.settings import Settings, opencl_device
            from chainer_deconv.devices.opencl.device import serving

            self.opencl = serving(devices.CPU, Settings(opencl_device=opencl_device())).queue
            self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.opencl))
        if on_gpu:
            # Its search for plans takes all that it can, and may never give it back.
            torch.cuda.set_per_process_memory_fraction(0.4)
        tf32 = precision == "tf32"
        chainer.config.autotune, torch.backends.cudnn.benchmark = autotune, True
        chainer.config.use_cudnn_tensor_core = "always" if tf32 else "auto"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32

    def send(self, tensor: torch.Tensor) -> Any:
        """As an array for our own contender."""
        if self.opencl is None:
            return self.xp.from_dlpack(tensor)
        import pyopencl.array

        return pyopencl.array.to_device(self.opencl, tensor.cpu().numpy(), self.pool)

    def tensor(self, result: Any) -> torch.Tensor:
        if hasattr(result, "queue"):
            return torch.from_numpy(result.get()).to(self.torch_device)
        return torch.from_dlpack(result)

    def describe(self) -> str:
        versions = f"PyTorch {torch.__version__.partition('+')[0]}, NumPy {np.__version__}"
        if self.opencl:
            versions += f", OpenCL of {self.opencl.device.platform.name}"
        if self.on_gpu:
            versions += f", CuPy {self.xp.__version__}, cuDNN {torch.backends.cudnn.version()}"
            return f"{torch.cuda.get_device_name()}; {versions}"
        cpuinfo = Path("/proc/cpuinfo")
        name = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
        level = torch.backends.cpu.get_cpu_capability()
        processor = name[1] if name else platform.machine()
        return f"{processor} ({level}), {self.threads} threads; {versions}"

    def seconds(self, call: Callable[[], Any], repeats: int = 1) -> float:
        """Wall-clock time for each call, so that Python's share counts."""
        self._wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        self._wait()
        return (time.perf_counter() - start) / repeats

    def rest(self) -> None:
        """Let the last contender's threads stop spinning."""
        for _ in range(0 if self.on_gpu else 50):
            before = time.process_time()
            time.sleep(0.005)
            if time.process_time() - before < 0.001:
                return

    def ceilings(self) -> tuple[float, float]:
        """The best rates of a large matrix product, in operations, and of a copy, in bytes."""
        side, options = 8192 if self.on_gpu else 2048, {"device": self.torch_device}
        square = torch.randn(side, side, **options).to(getattr(torch, self.dtype.name))
        source, target = torch.randn(2, 2**26, **options)
        products = [lambda: square @ square]
        if not self.on_gpu:
            products.append(lambda: square.numpy() @ square.numpy())
        product = min(self._best(call) for call in products)
        return 2 * side**3 / product, 2 * source.nbytes / self._best(lambda: target.copy_(source))

    def peak_bytes(self, call: Callable[[], Any]) -> float:
        """By how much the memory in use grows during a call, at most. Results count."""
        if self.on_gpu:
            self.release()
            held = self.pool.managed_bytes if self.opencl else 0
            pool = self.xp.get_default_memory_pool()
            used, before = [pool.used_bytes()], torch.cuda.memory_allocated()

            def malloc(size: int) -> Any:
                memory = pool.malloc(size)
                used.append(pool.used_bytes())
                return memory

            torch.cuda.reset_peak_memory_stats()
            with self.xp.cuda.using_allocator(malloc):
                call()
            own = max(used) - used[0] + (self.pool.managed_bytes - held if self.opencl else 0)
            return own + torch.cuda.max_memory_allocated() - before
        if platform.libc_ver()[0] != "glibc" or not os.access("/proc/self/clear_refs", os.W_OK):
            return math.nan
        devices.CPU.pool.release()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _resident("VmRSS")
        call()
        return _resident("VmHWM") - before

    def release(self) -> None:
        if self.opencl:
            self.pool.free_held()
        if self.on_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()

    def _best(self, call: Callable[[], Any]) -> float:
        self.rest()
        return min(self.seconds(call) for _ in range(6))

    def _wait(self) -> None:
        if self.opencl:
            self.opencl.finish()
        if self.on_gpu:
            torch.cuda.synchronize()


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])
