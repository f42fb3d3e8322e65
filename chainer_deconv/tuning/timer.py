"""Check and time plans on the GPU."""

import math
import time

from chainer_deconv import arrays
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Plan, Problem, Refusal
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Shape

# Host and GPU work side by side, so the slower one counts. The host also has the rest of the call.
HOST_FACTOR = 2


class GpuBench:
    """Works on random arrays of its own: the user's may be zeros, which hide every error."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.cupy = arrays.module(problem.device)
        self.random = self.cupy.random.default_rng(0)
        shapes = [problem.geometry.shape(role) for role in (*problem.which.operands, problem.which)]
        first, second = map(self._random, shapes[:2], problem.dtypes)
        bias = self._random(shapes[2][1:2], problem.dtypes[3]) if problem.dtypes[3:] else None
        self.operands = (first, second, bias)
        self.out = self.cupy.empty(shapes[2], problem.dtypes[2])
        self.expected = self.cupy.empty_like(self.out)
        columns.candidate(problem).build()(*self.operands, self.expected)
        self.tolerance = _tolerance(problem, settings) * float(abs(self.expected).max())

    def check(self, plan: Plan) -> None:
        self.out.fill(math.nan)
        plan(*self.operands, self.out)
        self.out -= self.expected
        error = float(self.cupy.abs(self.out, out=self.out).max())
        if not error <= self.tolerance:
            raise Refusal(f"wrong result: off by {error:.3g}, over the limit {self.tolerance:.3g}")

    def time(self, plan: Plan, repeats: int) -> float:
        start, stop = self.cupy.cuda.Event(), self.cupy.cuda.Event()
        start.record()
        began = time.perf_counter()
        for _ in range(repeats):
            plan(*self.operands, self.out)
        on_host = (time.perf_counter() - began) / repeats
        stop.record()
        stop.synchronize()
        on_gpu = float(self.cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / repeats
        return max(on_gpu, HOST_FACTOR * on_host)

    def _random(self, shape: Shape, dtype: Dtype) -> Array:
        values = self.random.random(shape, dtype="float32")
        values -= 0.5
        return values.astype(dtype, copy=False)


def _tolerance(problem: Problem, settings: Settings) -> float:
    """The largest error allowed, as a share of the largest value."""
    narrowest = min(dtype.itemsize for dtype in problem.dtypes)
    if narrowest == 2 or (narrowest == 4 and settings.tensor_core == "always"):
        return 5e-3
    return 1e-4 if narrowest == 4 else 1e-11
