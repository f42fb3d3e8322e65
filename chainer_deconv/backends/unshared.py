"""The three passes with a filter for each coarse cell, for NumPy and CuPy alike.

W is (coarse channels, coarse..., fine channels, k...). The others become (channels, cells..., n):
with the batch last, the columns of each cell are a matrix that BLAS takes as it lies.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from chainer_deconv import arrays
from chainer_deconv.arrays import Array, Device, Dtype
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.backends.columns import GPU_BLOCK_BYTES
from chainer_deconv.backends.unfolding import col2im_nd, im2col_nd
from chainer_deconv.geometry import UNIT_AXIS, Axis, Geometry, Pass, Shape
from chainer_deconv.phases import around_coarse

CPU_BLOCK_BYTES = 1 << 20  # of columns, which then stay in the cache


def filter_shape(geometry: Geometry) -> Shape:
    _, _, coarse, fine, _ = geometry
    return coarse, *geometry.coarse_size, fine, *geometry.kernel_size


def run(which: Pass, geometry: Geometry, dtype: Dtype, first: Array, second: Array) -> Array:
    device = arrays.device_of(first)
    xp, is_gradient = arrays.module(device), which is Pass.FILTER_GRADIENT
    wide = sum_dtype(xp.result_type(first, second))
    shape = filter_shape(geometry) if is_gradient else geometry.shape(which)
    with arrays.on_device(device):
        result = arrays.empty(shape if is_gradient else (*shape[1:], shape[0]), wide, device)
        result.fill(0)
        if first.size and second.size and result.size:
            given = [
                xp.moveaxis(first, 0, -1),
                xp.moveaxis(second, 0, -1) if is_gradient else second,
            ]
            given = [xp.ascontiguousarray(array, wide) for array in given]
            given.insert(which, result)
            for slab in _slabs(geometry, device, *given):
                _PASSES[which](slab)
        return (result if is_gradient else xp.moveaxis(result, -1, 0)).astype(
            dtype, "C", copy=False
        )


class _Slab(NamedTuple):
    """Views of the three arrays, for some coarse cells of the first axis."""

    coarse: Array  # (cells, coarse channels, n)
    fine: Array  # (1, fine channels, 1, fine..., n), as unfolding takes it
    W: Array  # (cells, coarse channels, rows), with a row for each fine channel and tap
    axes: tuple[Axis, ...]

    def convolve(self) -> None:
        self.coarse[...] = self.W @ self._columns()

    def deconvolve(self) -> None:
        # (cells, rows, n) -> (1, fine channels, k..., 1, coarse..., n)
        columns = (self.W.swapaxes(1, 2) @ self.coarse).swapaxes(0, 1)
        sizes = [axis.kernel for axis in self.axes] + [1] + [axis.coarse for axis in self.axes]
        xp = arrays.module(arrays.device_of(columns))
        col2im_nd(xp, columns.reshape(1, -1, *sizes), self.axes, self.fine)

    def filter_gradient(self) -> None:
        self.W[...] = self.coarse @ self._columns().swapaxes(1, 2)

    def _columns(self) -> Array:
        xp, (cells, _, n) = arrays.module(arrays.device_of(self.W)), self.coarse.shape
        return (
            im2col_nd(xp, self.fine, self.axes, self.W.dtype).reshape(-1, cells, n).swapaxes(0, 1)
        )


_PASSES = _Slab.convolve, _Slab.deconvolve, _Slab.filter_gradient


def _slabs(
    geometry: Geometry, device: Device, coarse: Array, fine: Array, W: Array
) -> Iterator[_Slab]:
    n, (outer, *inner) = geometry.batch, geometry.axes or [UNIT_AXIS]
    rows, line = geometry.fine_channels * geometry.taps, math.prod(geometry.coarse_size[1:])
    coarse, W = (a.reshape(len(a), outer.coarse * line, -1).swapaxes(0, 1) for a in (coarse, W))
    fine = fine.reshape(1, len(fine), 1, outer.fine, *geometry.fine_size[1:], n)
    block_bytes = CPU_BLOCK_BYTES if device == arrays.CPU else GPU_BLOCK_BYTES
    step = max(block_bytes // (W.itemsize * rows * line * n), 1)
    for start in range(0, outer.coarse, step):
        stop = min(start + step, outer.coarse)
        axis, under = around_coarse(outer, slice(start, stop))
        cells, axes = (
            slice(start * line, stop * line),
            (axis, *inner, UNIT_AXIS._replace(coarse=n, fine=n)),
        )
        yield _Slab(coarse[cells], fine[:, :, :, under], W[cells], axes)
