"""Launch sums.cu. CuPy sums a channel in one block, which leaves most of a GPU idle."""

import functools
from typing import cast

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.devices.cuda.slices import SUMS_BYTES, Slices
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.channel_sum import Problem, arrays


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    own = Candidate("parts", functools.partial(_routine, problem), takes_slots=True)
    return [own, *arrays.candidates(problem, settings)]


def _routine(problem: Problem) -> Routine:
    device, (dtype, result) = cast(Gpu, problem.device), problem.dtypes
    slices = Slices.of(device, problem.shape, dtype.itemsize)
    file = "operators/channel_sum/sums.cu"
    source = packets.source(file, dtype.itemsize, RESULT_BYTES=result.itemsize)
    kernel, size = device.kernel(source, "channel_sum"), slices.blocks * SUMS_BYTES
    launches = list(zip((slices.blocks, slices.number), slices.phases(), strict=False))

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        pointers = device.packed(inputs[0], dtype).data, outputs[0].data, device.workspace(size)
        for blocks, phases in launches:
            kernel(blocks, slices.threads, (*pointers, slices.argument, phases))

    return run
