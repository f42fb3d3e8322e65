"""The three steps, for NumPy and CuPy alike."""

import math
from collections.abc import Callable

import numpy as np

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.convolution.unfolding import im2col_nd
from chainer_deconv.operators.pooling import Problem, Step

_MOST_GATHERED = 1 << 24  # elements


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        _STEPS[problem.step](problem, *inputs, *outputs)

    return [Candidate("indexing", lambda: run)]


def _search(problem: Problem, scores: Array, out: Array) -> None:
    xp, pixels = problem.device.xp, math.prod(scores.shape[2:])
    planes = scores.reshape(-1, pixels)
    switches = out.reshape(len(planes), -1)
    # Unfolding the pixels' numbers, from 1, lists the pixels of each window, with 0 for padding.
    numbers = xp.arange(1, pixels + 1).reshape(1, 1, 1, *scores.shape[2:])
    windows = im2col_nd(xp, numbers, problem.axes, np.dtype("i8"))
    windows = windows.reshape(-1, switches.shape[1]).T - 1
    # Padding repeats the window's first pixel, which wins a tie anyway.
    first = xp.where(windows < 0, pixels, windows).min(1, keepdims=True)
    windows = xp.where(windows < 0, first, windows)
    step = max(_MOST_GATHERED // windows.size, 1)
    for start in range(0, len(planes), step):
        taps = planes[start : start + step].take(windows, 1).argmax(2)
        switches[start : start + step] = windows[xp.arange(len(windows)), taps]


def _pool(problem: Problem, x: Array, switches: Array, out: Array) -> None:
    out.reshape(-1)[...] = x.ravel().take(_flat(problem, switches, x))


def _unpool(problem: Problem, y: Array, switches: Array, out: Array) -> None:
    wide = sum_dtype(y.dtype)
    x = out if out.dtype == wide else problem.device.empty(out.shape, wide)
    x.fill(0)
    values = y.ravel().astype(wide, copy=False)
    problem.device.xp.add.at(x.reshape(-1), _flat(problem, switches, x), values)
    if x is not out:
        out[...] = x


def _flat(problem: Problem, switches: Array, x: Array) -> Array:
    """As indices into the whole of x."""
    planes = math.prod(switches.shape[:2])
    starts = problem.device.xp.arange(planes, dtype="i8")[:, None] * math.prod(x.shape[2:])
    return (switches.astype("i8").reshape(planes, -1) + starts).ravel()


_STEPS: dict[Step, Callable[..., None]] = {
    Step.SEARCH: _search,
    Step.POOL: _pool,
    Step.UNPOOL: _unpool,
}
