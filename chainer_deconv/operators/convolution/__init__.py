"""Deconvolution, convolution and filter gradient: the three passes over one geometry."""

from typing import Any

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.devices import CPU, device_of, drafts
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.operators.convolution.problem import Problem

__all__ = ["OPERATOR", "Problem", "run"]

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
    typical=lambda problem, settings: (
        problem.typical() if problem.device.is_host and settings.backend != "opencl" else problem
    ),
)


def run(
    which: Pass,
    geometry: Geometry,
    dtype: Dtype,
    first: Array,
    second: Array,
    b: Array = None,
    slope: float = 1.0,
    out: Array = None,
    store: Any = None,
) -> Array:
    """The result of a pass, as a packed array of `dtype`: a new one, or `out`.

    A `store` is a dict that comes with this W every time, and promises that it never changes.
    """
    if not (first.size and second.size):
        with (device := device_of(first)).current():
            out = device.empty(geometry.shape(which.result), dtype, first) if out is None else out
            if out.size:
                drafts.call(_bias_alone, out, b, slope)
        return out
    inputs = (first, second) if b is None else (first, second, b)
    dtypes = first.dtype, second.dtype, dtype, *[b.dtype for b in inputs[2:]]
    scalars = (slope, store) if store is not None and device_of(first).is_host else (slope,)
    problem = Problem(which, geometry, dtypes, device_of(first), slope != 1, len(scalars) > 1)
    return dispatch.run(OPERATOR, problem, inputs, scalars, None if out is None else (out,))[0]


def _bias_alone(out: Array, b: Array, slope: float) -> None:
    """The result when there is nothing to sum."""
    device, values = device_of(out), CPU.empty(out.shape, out.dtype)
    values[...] = 0 if b is None else device.to_host(b).reshape(-1, *[1] * (out.ndim - 2))
    columns.activate(CPU, values, slope)
    device.assign(out, values)
