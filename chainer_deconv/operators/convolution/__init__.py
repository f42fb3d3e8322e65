"""Deconvolution, convolution and filter gradient: the three passes over one geometry."""

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator
from chainer_deconv.operators.convolution import columns
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.operators.convolution.problem import Problem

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
) -> Array:
    """The result of a pass, as a new packed array of `dtype`."""
    if not (first.size and second.size):
        return _bias_alone(geometry.shape(which.result), dtype, first, b, slope)
    inputs = (first, second) if b is None else (first, second, b)
    dtypes = first.dtype, second.dtype, dtype, *[b.dtype for b in inputs[2:]]
    problem = Problem(which, geometry, dtypes, device_of(first), slope != 1)
    return dispatch.run(OPERATOR, problem, inputs, (slope,))[0]


def _bias_alone(shape: Shape, dtype: Dtype, like: Array, b: Array, slope: float) -> Array:
    """The result when there is nothing to sum."""
    with (device := device_of(like)).current():
        out = device.empty(shape, dtype, like)
        if out.size:
            values = CPU.empty(shape, dtype)
            values[...] = 0 if b is None else device.to_host(b).reshape(-1, *[1] * (len(shape) - 2))
            columns.activate(CPU, values, slope)
            device.assign(out, values)
    return out
