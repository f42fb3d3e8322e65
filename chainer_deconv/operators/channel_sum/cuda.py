"""Launch sums.cu. CuPy sums a channel in one block, which leaves most of a GPU idle."""

import functools
import math
from typing import cast

import numpy as np

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.kernels import Launch
from chainer_deconv.engine.operator import Arrays, Candidate, Plan, Scalars
from chainer_deconv.operators.channel_sum import Problem, arrays

FILE = "operators/channel_sum/sums.cu"
_BLOCKS_TO_FILL_A_GPU = 4096


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    own = Candidate("parts", functools.partial(_plan, problem))
    return [own, *arrays.candidates(problem, settings)]


def _plan(problem: Problem) -> Plan:
    device, dtype = cast(Gpu, problem.device), np.promote_types(*problem.dtypes)
    (batch, channels), pixels = problem.shape[:2], math.prod(problem.shape[2:])
    width = packets.width(dtype.itemsize, pixels)
    count, source = batch * pixels // width, packets.source(FILE, dtype.itemsize, width)
    parts = min(packets.blocks(count), ceil_div(_BLOCKS_TO_FILL_A_GPU, channels))
    sum_parts = device.launcher(source, Launch("sum_parts", channels * parts, packets.THREADS))
    sum_totals = device.launcher(source, Launch("sum_totals", channels, packets.THREADS))
    *sizes, part_count = (
        by_value(each, "i8") for each in (count, pixels // width, channels, parts)
    )

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        sums = device.workspace(channels * parts * max(dtype.itemsize, 4))
        sum_parts((inputs[0].data, sums, *sizes))
        sum_totals((sums, outputs[0].data, part_count))

    return device.on_any_arrays(run, dtype)
