"""The same maps with the array library alone, for traces where there is no kernel."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.operators.convolution.geometry import Axis
from chainer_deconv.operators.convolution.windows import windows
from chainer_deconv.operators.resampling.taps import Line, Windows


def sums(xp: Any, x: Array, lines: Sequence[Line], transposed: bool = False) -> list[Array]:
    y = x.astype(sum_dtype(x.dtype))
    for axis, line in enumerate(lines, start=2):
        outputs, inputs, weights = map(xp.asarray, line.taps())
        outputs, inputs = (inputs, outputs) if transposed else (outputs, inputs)
        terms = xp.moveaxis(y, axis, -1)[..., inputs] * weights.astype(y.dtype)
        y = xp.zeros((line.size if transposed else line.outsize, *terms.shape[:-1]), y.dtype)
        xp.add.at(y, outputs, xp.moveaxis(terms, -1, 0))
        y = xp.moveaxis(y, 0, axis)
    return [y]


def maxima(xp: Any, x: Array, lines: Sequence[Windows]) -> list[Array]:
    shape = *x.shape[:2], *[line.outsize for line in lines]
    best, numbers = xp.full(shape, -np.inf, x.dtype), xp.zeros(shape, int)
    for number, coarse, fine in _taps(lines):
        wins = ~(x[fine] <= best[coarse]) & (best[coarse] == best[coarse])
        best[coarse] = xp.where(wins, x[fine], best[coarse])
        numbers[coarse] = xp.where(wins, number, numbers[coarse])
    return [best, numbers]


def at_taps(
    xp: Any, x: Array, numbers: Array, lines: Sequence[Windows], transposed: bool
) -> list[Array]:
    y = xp.zeros((*x.shape[:2], *[line.size for line in lines]), sum_dtype(x.dtype))
    for number, coarse, fine in _taps(lines):
        y[fine] += xp.where(numbers[coarse] == number, x[coarse], 0)
    return [y]


def _taps(lines: Sequence[Windows]) -> Iterator[tuple[int, Any, Any]]:
    axes = [Axis(line.outsize, line.size, line.kernel, line.stride, 1, line.pad) for line in lines]
    for each in itertools.product(*map(windows, axes)):
        taps, coarse, fine = zip(*each, strict=True)
        number = int(np.ravel_multi_index(taps, [line.kernel for line in lines]))
        yield number, (..., *coarse), (..., *fine)
