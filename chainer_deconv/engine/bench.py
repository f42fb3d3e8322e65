"""Check and time routines on a GPU."""

import math
import time
from typing import cast

from chainer_deconv.core.dtypes import Array, Dtype, tolerance
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.engine.operator import Routine, TunedProblem

# Host and GPU work side by side, so the slower one counts. The host also has the rest of the call.
HOST_FACTOR = 2


class GpuBench:
    """Works on random arrays of its own: the user's may be zeros, which hide every error."""

    def __init__(self, problem: TunedProblem, reference: Routine, settings: Settings) -> None:
        self.device, self.scalars = cast(Gpu, problem.device), problem.trial_scalars
        self.random = self.device.xp.random.default_rng(0)
        self.inputs = [self._random(*spec) for spec in problem.inputs]
        self.outputs, self.expected = (
            [self.device.empty(*spec) for spec in problem.outputs] for _ in range(2)
        )
        reference(self.inputs, self.expected, self.scalars)
        dtypes = [dtype for _, dtype in (*problem.inputs, *problem.outputs)]
        share = tolerance(dtypes, allows_tf32=settings.tensor_core == "always")
        self.limits = [share * float(abs(each).max()) for each in self.expected]

    def check(self, routine: Routine) -> None:
        for output in self.outputs:
            output.fill(math.nan)
        routine(self.inputs, self.outputs, self.scalars)
        for output, expected, limit in zip(self.outputs, self.expected, self.limits, strict=True):
            output -= expected
            error = float(self.device.xp.abs(output, out=output).max())
            if not error <= limit:
                raise Refusal(f"wrong result: off by {error:.3g}, over the limit {limit:.3g}")

    def time(self, routine: Routine, repeats: int) -> float:
        on_host = 0.0

        def launch() -> None:
            nonlocal on_host
            began = time.perf_counter()
            for _ in range(repeats):
                routine(self.inputs, self.outputs, self.scalars)
            on_host = time.perf_counter() - began

        return max(self.device.seconds(launch), HOST_FACTOR * on_host) / repeats

    def _random(self, shape: Shape, dtype: Dtype) -> Array:
        values = self.random.random(shape, dtype="float32")
        values -= 0.5
        return values.astype(dtype, copy=False)
