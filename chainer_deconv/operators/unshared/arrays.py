"""Matrix products on slabs of columns, for NumPy and CuPy alike.

W is (coarse channels, coarse..., fine channels, k...). The others become (channels, pixels..., n):
with the batch last, the columns of each pixel are a matrix that BLAS takes as it lies.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import Device
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.convolution.geometry import UNIT_AXIS, Axis, Geometry, Pass
from chainer_deconv.operators.convolution.unfolding import col2im_nd, im2col_nd
from chainer_deconv.operators.convolution.windows import around_coarse
from chainer_deconv.operators.unshared import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [Candidate("slabs", lambda: functools.partial(_run, problem))]


def _run(problem: Problem, inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    (which, geometry, _, device), (first, second), (out,) = problem, inputs, outputs
    xp, is_gradient = device.xp, which is Pass.FILTER_GRADIENT
    wide = sum_dtype(xp.result_type(first, second))
    target = out if is_gradient else xp.moveaxis(out, 0, -1)
    result = out if is_gradient and out.dtype == wide else device.empty(target.shape, wide)
    result.fill(0)
    given = [xp.moveaxis(first, 0, -1), xp.moveaxis(second, 0, -1) if is_gradient else second]
    given = [xp.ascontiguousarray(array, wide) for array in given]
    given.insert(which.result, result)
    for slab in _slabs(geometry, device, *given):
        _PASSES[which](slab)
    if result is not out:
        out[...] = result if is_gradient else xp.moveaxis(result, -1, 0)


class _Slab(NamedTuple):
    """Views of the three arrays, for some coarse pixels of the first axis."""

    coarse: Array  # (pixels, coarse channels, n)
    fine: Array  # (1, fine channels, 1, fine..., n), as unfolding takes it
    W: Array  # (pixels, coarse channels, rows), with a row for each fine channel and tap
    axes: tuple[Axis, ...]
    xp: Any

    def convolve(self) -> None:
        self.coarse[...] = self.W @ self._columns()

    def deconvolve(self) -> None:
        # (pixels, rows, n) -> (1, fine channels, k..., 1, coarse..., n)
        columns = (self.W.swapaxes(1, 2) @ self.coarse).swapaxes(0, 1)
        sizes = [axis.kernel for axis in self.axes] + [1] + [axis.coarse for axis in self.axes]
        col2im_nd(self.xp, columns.reshape(1, -1, *sizes), self.axes, self.fine)

    def filter_gradient(self) -> None:
        self.W[...] = self.coarse @ self._columns().swapaxes(1, 2)

    def _columns(self) -> Array:
        xp, (pixels, _, n) = self.xp, self.coarse.shape
        return (
            im2col_nd(xp, self.fine, self.axes, self.W.dtype).reshape(-1, pixels, n).swapaxes(0, 1)
        )


_PASSES = _Slab.convolve, _Slab.deconvolve, _Slab.filter_gradient


def _slabs(
    geometry: Geometry, device: Device, coarse: Array, fine: Array, W: Array
) -> Iterator[_Slab]:
    n, (outer, *inner) = geometry.batch, geometry.axes or [UNIT_AXIS]
    rows, line = geometry.fine_channels * geometry.taps, math.prod(geometry.coarse_size[1:])
    coarse, W = (a.reshape(len(a), outer.coarse * line, -1).swapaxes(0, 1) for a in (coarse, W))
    fine = fine.reshape(1, len(fine), 1, outer.fine, *geometry.fine_size[1:], n)
    step = max(device.cache_bytes // (W.itemsize * rows * line * n), 1)
    for start in range(0, outer.coarse, step):
        stop = min(start + step, outer.coarse)
        axis, under = around_coarse(outer, slice(start, stop))
        pixels, axes = (
            slice(start * line, stop * line),
            (axis, *inner, UNIT_AXIS._replace(coarse=n, fine=n)),
        )
        yield _Slab(coarse[pixels], fine[:, :, :, under], W[pixels], axes, device.xp)
