"""Deconvolution, convolution and filter gradient: the three passes over one geometry."""

from collections.abc import Sequence
from typing import Any

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import CPU, Device, device_of, drafts
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.operators.convolution.problem import Epilogue, Problem, Store

__all__ = ["OPERATOR", "Epilogue", "Problem", "Store", "problem_of", "run"]

NO_EPILOGUE = Epilogue()


def _typical(problem: Problem, settings: Settings) -> Problem:
    if settings.backend == "opencl" or not problem.device.in_chainer:
        return problem
    if problem.device.is_host:
        return problem.typical()
    from chainer_deconv.operators.convolution import cuda  # A program for the CPU never loads it.

    return cuda.typical(problem, settings)


OPERATOR = Operator(
    __name__,
    {
        "native": "cpu",
        "numpy": "columns",
        "cupy": "cuda",
        "cudnn": "cudnn.graph",
        "opencl": "opencl",
    },
    reference=lambda problem: columns.candidate(problem).build(),
    typical=_typical,
)


def run(
    which: Pass,
    geometry: Geometry,
    dtype: Dtype,
    first: Array,
    second: Array,
    b: Array = None,
    epilogue: Epilogue = NO_EPILOGUE,
    out: Array = None,
    store: Store | None = None,
) -> Array:
    """The result of a pass, as a packed array of `dtype`: a new one, or `out`."""
    if not (first.size and second.size):
        with (device := device_of(first)).current():
            out = device.empty(geometry.shape(which.result), dtype, first) if out is None else out
            if out.size:
                drafts.call(_bias_alone, out, b, *epilogue)
        return out
    inputs = tuple([each for each in (first, second, b, epilogue.other) if each is not None])
    problem = problem_of(which, geometry, dtype, inputs, device_of(first), epilogue.formula, store)
    scalars = (epilogue.number,) if store is None else (epilogue.number, store)
    return dispatch.run(OPERATOR, problem, inputs, scalars, None if out is None else (out,))[0]


def problem_of(
    which: Pass,
    geometry: Geometry,
    dtype: Dtype,
    inputs: Sequence[Any],
    device: Device,
    formula: str,
    store: Store | None,
) -> Problem:
    dtypes = inputs[0].dtype, inputs[1].dtype, dtype, *[each.dtype for each in inputs[2:]]
    return Problem(which, geometry, dtypes, device, formula, store is not None)


def _bias_alone(out: Array, b: Array, formula: str, number: float, other: Array) -> None:
    """The result when there is nothing to sum."""
    device, values = device_of(out), CPU.empty(out.shape, out.dtype)
    values[...] = 0 if b is None else device.to_host(b).reshape(-1, *[1] * (out.ndim - 2))
    columns.finish(CPU, formula, number, values, *[] if other is None else [device.to_host(other)])
    device.assign(out, values)
