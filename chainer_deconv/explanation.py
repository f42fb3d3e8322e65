"""Say what would run, and why."""

import math
import sys
from typing import Any

from chainer_deconv import devices
from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, parse_options
from chainer_deconv.engine.explanation import account
from chainer_deconv.operators.convolution import OPERATOR
from chainer_deconv.operators.convolution.geometry import (
    Pass,
    Role,
    deconvolution_geometry,
    spatial_axes,
)
from chainer_deconv.operators.convolution.problem import Problem


def explain(
    x: Any,
    W: Any,
    b: Any = None,
    stride: PerAxis = 1,
    pad: Pad = 0,
    outsize: Outsize = None,
    dilate: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
) -> str:
    """Describe what would run each pass of a deconvolution, why, and why not the other back ends.

    Takes the arguments of :func:`~chainer_deconv.functions.deconvolution_nd`, as arrays or
    variables. It computes nothing, except that with ``chainer.config.autotune`` it tunes a GPU
    problem that is new.

    >>> x, W = np.ones((1, 4, 8, 8), "f"), np.ones((4, 2, 4, 4), "f")
    >>> with chainer_deconv.using_backend("numpy"):
    ...     print(chainer_deconv.explain(x, W, stride=2, pad=1))
    x (1, 4, 8, 8) float32, W (4, 2, 4, 4) float32 -> y (1, 2, 16, 16), on the CPU (NumPy)
    deconvolution (y): numpy, columns; the back end is forced
    ...
    """
    variable = getattr(sys.modules.get("chainer"), "Variable", ())
    x, W, b = (each.array if isinstance(each, variable) else each for each in (x, W, b))
    device = devices.check(x=x, W=W, b=b)
    ndim = spatial_axes(x.shape)
    options = parse_options(ndim, stride, pad, outsize, dilate, groups, output_padding)
    geometry = deconvolution_geometry(x.shape, W.shape, None if b is None else b.shape, options)
    y_shape = geometry.shape(Role.FINE)
    lines = [f"x {x.shape} {x.dtype}, W {W.shape} {W.dtype} -> y {y_shape}, on {device.name}"]
    if not (x.size and W.size and math.prod(y_shape)):
        return f"{lines[0]}\nan array is empty, so no back end runs"
    for which, result, dtypes in (
        (Pass.DECONVOLUTION, "y", (x.dtype, W.dtype, x.dtype) + (() if b is None else (b.dtype,))),
        (Pass.CONVOLUTION, "gx", (x.dtype, W.dtype, x.dtype)),
        (Pass.FILTER_GRADIENT, "gW", (x.dtype, x.dtype, W.dtype)),
    ):
        verdict, *details = account(OPERATOR, Problem(which, geometry, dtypes, device))
        lines += [f"{which.title} ({result}): {verdict}", *(f"  {line}" for line in details)]
    return "\n".join(lines)
