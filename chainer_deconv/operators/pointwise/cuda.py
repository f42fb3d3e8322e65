"""Launch kernel.cu."""

import functools
import math
from typing import cast

import numpy as np

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.kernels import Launch, Source
from chainer_deconv.engine.operator import Arrays, Candidate, Plan, Scalars
from chainer_deconv.operators.pointwise import Problem, formulas


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [Candidate("packets", functools.partial(_plan, problem))]


def source(formula: str, inputs: int, item_bytes: int) -> Source:
    file, chosen = "operators/pointwise/kernel.cu", formulas().index(formula)
    return packets.source(file, item_bytes, packets.width(item_bytes), CHOSEN=chosen, INPUTS=inputs)


def _plan(problem: Problem) -> Plan:
    shapes, dtypes = zip(*problem.inputs, strict=True)
    if len(set(shapes)) > 1:
        raise Refusal("it does not broadcast")
    device, dtype = cast(Gpu, problem.device), np.result_type(*dtypes)
    count, code = math.prod(shapes[0]), source(problem.title, len(shapes), dtype.itemsize)
    blocks = packets.blocks(count // packets.width(dtype.itemsize))
    launch = device.launcher(code, Launch("apply", blocks, packets.THREADS))
    size, scalar_dtype = by_value(count, "i8"), sum_dtype(dtype)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        a, b, c, *_ = [each.data for each in inputs] * 3  # The kernel reads only those that exist.
        launch((a, b, c, outputs[0].data, size, by_value(scalars[0], scalar_dtype)))

    plan = device.on_any_arrays(run, dtype)
    return lambda inputs, outputs, scalars: plan(inputs[: len(shapes)], outputs, scalars)
