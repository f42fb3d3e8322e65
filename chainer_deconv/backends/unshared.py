"""The three passes with a filter for each coarse cell, for NumPy and CuPy alike.

W is (coarse channels, coarse..., fine channels, k...). The others become (channels, cells..., n):
with the batch last, the columns of each cell are a matrix that BLAS takes as it lies.
"""

import math

from chainer_deconv import arrays
from chainer_deconv.arrays import Array, Device, Dtype
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.backends.unfolding import col2im_nd, im2col_nd
from chainer_deconv.geometry import UNIT_AXIS, Axis, Geometry, Pass, Shape


def filter_shape(geometry: Geometry) -> Shape:
    _, _, coarse, fine, _ = geometry
    return coarse, *geometry.coarse_size, fine, *geometry.kernel_size


def run(which: Pass, geometry: Geometry, dtype: Dtype, first: Array, second: Array) -> Array:
    device, is_gradient = arrays.device_of(first), which is Pass.FILTER_GRADIENT
    method = _Unshared(
        geometry, device, sum_dtype(arrays.module(device).result_type(first, second))
    )
    with arrays.on_device(device):
        shape = filter_shape(geometry) if is_gradient else geometry.shape(which)
        out = arrays.empty(shape, method.dtype if is_gradient else dtype, device)
        out.fill(0)
        if first.size and second.size and out.size:
            passes = method.convolve, method.deconvolve, method.filter_gradient
            passes[which](first, second, out)
        return out.astype(dtype, copy=False)


class _Unshared:
    def __init__(self, geometry: Geometry, device: Device, dtype: Dtype) -> None:
        self.geometry, self.xp, self.dtype = geometry, arrays.module(device), dtype
        self.cells = math.prod(geometry.coarse_size)
        self.rows = geometry.fine_channels * geometry.taps
        fitting = columns.block_bytes_on(device) // max(dtype.itemsize * self.cells * self.rows, 1)
        # Every block of samples reads all of W, so none is smaller than that.
        step = max(fitting, geometry.coarse_channels, 1)
        self.blocks = [slice(start, start + step) for start in range(0, geometry.batch, step)]

    def convolve(self, fine: Array, W: Array, out: Array) -> None:
        filters = self._by_cell(W, self.rows)
        for block in self.blocks:
            # (cells, coarse channels, n) -> (n, coarse channels, coarse...)
            out[block] = (filters @ self._columns(fine[block])).T.reshape(out[block].shape)

    def deconvolve(self, coarse: Array, W: Array, out: Array) -> None:
        filters, geometry = self._by_cell(W, self.rows).swapaxes(1, 2), self.geometry
        for block in self.blocks:
            product = filters @ self._packed(coarse[block])
            n = product.shape[2]
            # (cells, rows, n) -> (1, fine channels, k..., 1, 1, coarse..., n)
            sizes = *geometry.kernel_size, 1, 1, *geometry.coarse_size, n
            unfolded = product.swapaxes(0, 1).reshape(1, -1, *sizes)
            image = self.xp.zeros((*out.shape[1:], n), self.dtype)
            col2im_nd(self.xp, unfolded, self._axes(n), image[None, :, None])
            out[block] = self.xp.moveaxis(image, -1, 0)

    def filter_gradient(self, coarse: Array, fine: Array, out: Array) -> None:
        filters = self._by_cell(out, self.rows)
        for block in self.blocks:
            filters += self._packed(coarse[block]) @ self._columns(fine[block]).swapaxes(1, 2)

    def _axes(self, n: int) -> tuple[Axis, ...]:
        return *self.geometry.axes, UNIT_AXIS._replace(coarse=n, fine=n)

    def _packed(self, coarse: Array) -> Array:
        return self._by_cell(self.xp.moveaxis(coarse, 0, -1), len(coarse))

    def _columns(self, fine: Array) -> Array:
        image, n = self.xp.moveaxis(fine, 0, -1).copy()[None, :, None], len(fine)
        return self._by_cell(im2col_nd(self.xp, image, self._axes(n), self.dtype), n)

    def _by_cell(self, array: Array, length: int) -> Array:
        # (channels, cells..., rest...) -> (cells, channels, rest), as a view if it is packed
        packed = self.xp.ascontiguousarray(array, self.dtype)
        return packed.reshape(-1, self.cells, length).swapaxes(0, 1)
