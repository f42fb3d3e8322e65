"""The three passes with a filter for each coarse cell, for NumPy and CuPy alike.

W is (coarse channels, coarse..., fine channels, k...). With the batch as a last axis, the columns
of each cell are a matrix that BLAS takes as it lies.
"""

import math

from chainer_deconv import arrays
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import sum_dtype
from chainer_deconv.backends.unfolding import col2im_nd, im2col_nd
from chainer_deconv.geometry import UNIT_AXIS, Geometry, Pass, Shape


def filter_shape(geometry: Geometry) -> Shape:
    _, _, coarse, fine, _ = geometry
    return coarse, *geometry.coarse_size, fine, *geometry.kernel_size


def run(which: Pass, geometry: Geometry, dtype: Dtype, first: Array, second: Array) -> Array:
    device = arrays.device_of(first)
    xp, wide = arrays.module(device), sum_dtype(arrays.module(device).result_type(first, second))
    cells, rows = math.prod(geometry.coarse_size), geometry.fine_channels * geometry.taps
    block_bytes = columns.CPU_BLOCK_BYTES if device == arrays.CPU else columns.GPU_BLOCK_BYTES
    # Every block reads all of W, so none is much smaller than that.
    step = max(block_bytes // (wide.itemsize * max(cells * rows, 1)), geometry.coarse_channels, 1)

    def by_cell(array: Array, length: int) -> Array:
        # (channels, cells..., rest...) -> (cells, channels, rest)
        return xp.ascontiguousarray(array, wide).reshape(-1, cells, length).swapaxes(0, 1)

    with arrays.on_device(device):
        is_gradient = which is Pass.FILTER_GRADIENT
        shape = filter_shape(geometry) if is_gradient else geometry.shape(which)
        out = arrays.empty(shape, wide if is_gradient else dtype, device)
        out.fill(0)
        if not (first.size and second.size and out.size):
            return out.astype(dtype, copy=False)
        filters = by_cell(out if is_gradient else second, rows)
        for start in range(0, geometry.batch, step):
            samples = slice(start, start + step)
            block = xp.moveaxis(first[samples], 0, -1)
            n = block.shape[-1]
            axes = *geometry.axes, UNIT_AXIS._replace(coarse=n, fine=n)
            if which is Pass.DECONVOLUTION:
                unfolded = xp.matmul(filters.swapaxes(1, 2), by_cell(block, n)).swapaxes(0, 1)
                # (rows, cells, n) -> (1, fine channels, k..., 1, 1, coarse..., n)
                sizes = *geometry.kernel_size, 1, 1, *geometry.coarse_size, n
                result = xp.zeros((geometry.fine_channels, *geometry.fine_size, n), wide)
                col2im_nd(xp, unfolded.reshape(1, -1, *sizes), axes, result[None, :, None])
                out[samples] = xp.moveaxis(result, -1, 0)
                continue
            fine = xp.moveaxis(second[samples], 0, -1) if is_gradient else block
            unfolded = by_cell(im2col_nd(xp, fine.copy()[None, :, None], axes, wide), n)
            if is_gradient:
                filters += xp.matmul(by_cell(block, n), unfolded.swapaxes(1, 2))
            else:
                # (cells, coarse channels, n) -> (n, coarse channels, coarse...)
                out[samples] = xp.matmul(filters, unfolded).T.reshape(n, *shape[1:])
        return out.astype(dtype, copy=False)
