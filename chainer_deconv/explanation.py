"""Say what would run, and why."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from chainer_deconv import arrays, config, selection
from chainer_deconv.arguments import Outsize, Pad, PerAxis, parse_options
from chainer_deconv.backends import registry
from chainer_deconv.backends.base import Problem, Refusal
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Pass, deconvolution_geometry, spatial_axes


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
    arrays.check(x=x, W=W, b=b)
    ndim = spatial_axes(x.shape)
    options = parse_options(ndim, stride, pad, outsize, dilate, groups, output_padding)
    geometry = deconvolution_geometry(x.shape, W.shape, None if b is None else b.shape, options)
    device = arrays.device_of(x)
    settings = config.current(on_gpu=arrays.library(device) == "cupy")
    y_shape = geometry.shape(Pass.DECONVOLUTION)
    lines = [
        f"x {x.shape} {x.dtype}, W {W.shape} {W.dtype} -> y {y_shape}, "
        f"on {arrays.device_name(device)}"
    ]
    if not (x.size and W.size and math.prod(y_shape)):
        return f"{lines[0]}\nan array is empty, so no back end runs"
    for which, result, dtypes in (
        (Pass.DECONVOLUTION, "y", (x.dtype, W.dtype, x.dtype) + (() if b is None else (b.dtype,))),
        (Pass.CONVOLUTION, "gx", (x.dtype, W.dtype, x.dtype)),
        (Pass.FILTER_GRADIENT, "gW", (x.dtype, x.dtype, W.dtype)),
    ):
        with arrays.on_device(device):
            verdict, *details = _account(Problem(which, geometry, dtypes, device), settings)
        lines += [f"{which.title} ({result}): {verdict}", *(f"  {line}" for line in details)]
    return "\n".join(lines)


def _account(problem: Problem, settings: Settings) -> Iterator[str]:
    try:
        choice = selection.choose(problem, settings, ())
    except Refusal as refusal:
        yield str(refusal)
        return
    if choice.timings:
        reason = "the fastest that was timed"
    elif settings.backend:
        reason = "the back end is forced"
    else:
        reason = "by rule" + (", with no memory free for tuning" if settings.autotune else "")
    yield f"{choice.backend}, {choice.name}; {reason}"
    for timing in choice.timings:
        time = "unfit" if timing.seconds == math.inf else f"{timing.seconds * 1e3:.3f} ms"
        yield f"{time:>10}  {timing.backend}, {timing.name}  {timing.remark}".rstrip()
    suitable = selection.backend_names(problem.device, None)
    for name, entry in registry.BACKENDS.items():
        if name in choice.obstacles:
            yield f"not {name}: {choice.obstacles[name]}"
        elif name == choice.backend:
            continue
        elif name not in suitable:
            if entry.if_forced == arrays.library(problem.device):
                yield f"not {name}: it takes these arrays only if forced"
            else:
                yield f"not {name}: it takes no arrays on {arrays.device_name(problem.device)}"
        elif settings.backend:
            yield f"not {name}: {settings.backend} is forced"
        else:
            yield f"not {name}: {'slower' if choice.timings else 'the rule ranks it lower'}"
