"""The three passes as matrix products on columns, in bounded blocks, for NumPy and CuPy alike.

Arrays are viewed as (groups, channels, n, cells...), and W as (groups, coarse channels, rows),
with a row for each fine channel and tap.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from chainer_deconv import arrays
from chainer_deconv.arrays import Array
from chainer_deconv.backends.activation import rectify
from chainer_deconv.backends.base import Candidate, Plan, Problem
from chainer_deconv.backends.halves import assign
from chainer_deconv.backends.unfolding import col2im_nd, im2col_nd
from chainer_deconv.geometry import Axis, Pass
from chainer_deconv.phases import around_coarse, around_fine, ceil_div

# The size of one scratch array; at most four are alive at once.
CPU_BLOCK_BYTES = 12 << 20
GPU_BLOCK_BYTES = 256 << 20

_ALL = slice(None)
_Index = tuple[slice, ...]


def candidate(problem: Problem, block_bytes: int | None = None) -> Candidate:
    default = CPU_BLOCK_BYTES if problem.device == arrays.CPU else GPU_BLOCK_BYTES
    method = _Columns(problem, block_bytes or default)
    plans: dict[Pass, Plan] = {
        Pass.DECONVOLUTION: method.deconvolve,
        Pass.CONVOLUTION: method.convolve,
        Pass.FILTER_GRADIENT: method.filter_gradient,
    }

    def run(first: Array, second: Array, bias: Array | None, out: Array) -> None:
        plans[problem.which](first, second, bias, out)
        rectify(out, problem.slope)

    return Candidate("columns", lambda: run)


def sum_channels(array: Array, out: Array) -> None:
    # NumPy adds plainly, not pairwise, across samples, which loses digits in a large batch.
    spatial = tuple(range(2, array.ndim))
    if array.dtype.itemsize > 2 and array.flags.c_contiguous and spatial:
        array, spatial = array.sum(spatial), ()
    out[...] = array.sum((0, *spatial), dtype=np.promote_types(array.dtype, np.float64))


class _Columns:
    def __init__(self, problem: Problem, block_bytes: int) -> None:
        self.xp = arrays.module(problem.device)
        self.geometry = problem.geometry
        self.dtype = problem.sum_dtype
        self.block_items = max(block_bytes // self.dtype.itemsize, 1)
        self.rows = self.geometry.fine_channels * self.geometry.taps

    def deconvolve(self, coarse: Array, W: Array, bias: Array | None, out: Array) -> None:
        coarse, fine, W = self._grouped(coarse), self._grouped(out), self._matrices(W)
        start = self._grouped_bias(bias, fine)
        if out.dtype == self.dtype:
            fine[...] = start
            self._add_deconvolution(coarse, W, self.geometry.axes, fine)
            return
        # A cell is rounded once, when its sum is complete, so go through the result tile by tile.
        for groups, samples, *cells in self._boxes(fine, fine.shape[1]):
            parts = [around_fine(*pair) for pair in zip(self.geometry.axes, cells, strict=True)]
            tile = fine[(groups, _ALL, samples, *cells)]
            total = self.xp.empty(tile.shape, self.dtype)
            total[...] = start[groups]
            source = coarse[(groups, _ALL, samples, *(under for _, under in parts))]
            self._add_deconvolution(source, W[groups], [axis for axis, _ in parts], total)
            assign(tile, total)

    def convolve(self, fine: Array, W: Array, bias: Array | None, out: Array) -> None:
        fine, coarse, W = self._grouped(fine), self._grouped(out), self._matrices(W)
        start = None if bias is None else self._grouped_bias(bias, coarse)
        for coarse_part, fine_part, axes in self._blocks(coarse, self.geometry.axes):
            groups, block = coarse_part[0], coarse[coarse_part]
            product = self._product(W[groups], self._columns(fine[fine_part], axes))
            product = product.reshape(block.shape)
            if start is not None:
                product += start[groups]
            assign(block, product)

    def filter_gradient(self, coarse: Array, fine: Array, bias: None, out: Array) -> None:
        coarse, fine = self._grouped(coarse), self._grouped(fine)
        total = out if out.dtype == self.dtype else self.xp.empty(out.shape, self.dtype)
        total.fill(0)
        matrices = total.reshape(self.geometry.groups, -1, self.rows)
        for coarse_part, fine_part, axes in self._blocks(coarse, self.geometry.axes):
            block, columns = self._packed(coarse[coarse_part]), self._columns(fine[fine_part], axes)
            step = max(self.block_items // (len(block) * self.rows), 1)
            for first in range(0, block.shape[1], step):
                target = matrices[coarse_part[0], first : first + step]
                target += self._product(block[:, first : first + step], columns.swapaxes(1, 2))
        if total is not out:
            assign(out, total)

    def _add_deconvolution(self, coarse: Array, W: Array, axes: Sequence[Axis], to: Array) -> None:
        for coarse_part, fine_part, block_axes in self._blocks(coarse, axes):
            block = coarse[coarse_part]
            columns = self._product(W[coarse_part[0]].swapaxes(1, 2), self._packed(block))
            # (groups, rows, positions) -> (groups, fine channels, k..., n, coarse...)
            columns = columns.reshape(len(block), -1, *self.geometry.kernel_size, *block.shape[2:])
            col2im_nd(self.xp, columns, block_axes, to[fine_part])

    def _product(self, left: Array, right: Array) -> Array:
        """One matrix product for each group."""
        if left.shape[2] == 1:
            return left * right  # BLAS is slow on outer products.
        if len(left) == 1 and all(
            each.flags.c_contiguous or each.flags.f_contiguous for each in (left[0], right[0])
        ):
            return self.xp.tensordot(left[0], right[0], 1)[None]
        return self.xp.matmul(left, right)  # It takes groups, and leaves strided rows in place.

    def _columns(self, fine: Array, axes: Sequence[Axis]) -> Array:
        if fine.dtype != self.dtype and fine.size <= self.block_items:
            fine = self._contiguous(fine)  # Convert each cell once, not once for each tap.
        # (groups, fine channels, k..., n, coarse...) -> (groups, rows, positions)
        return im2col_nd(self.xp, fine, axes, self.dtype).reshape(len(fine), self.rows, -1)

    def _packed(self, block: Array) -> Array:
        # (groups, channels, n, cells...) -> (groups, channels, positions)
        # Rows of one sample need no copy, since BLAS takes any step between channels.
        is_usable = block.dtype == self.dtype and block[0, 0].flags.c_contiguous
        return (block if is_usable else self._contiguous(block)).reshape(*block.shape[:2], -1)

    def _matrices(self, W: Array) -> Array:
        return self._contiguous(W).reshape(self.geometry.groups, -1, self.rows)

    def _contiguous(self, array: Array) -> Array:
        if array.dtype == self.dtype and array.flags.c_contiguous:
            return array
        copy = self.xp.empty(array.shape, self.dtype)
        assign(copy, array)
        return copy

    def _grouped(self, array: Array) -> Array:
        # (n, all channels, cells...) -> (groups, channels, n, cells...), always as a view
        split = array.reshape(len(array), self.geometry.groups, -1, *array.shape[2:])
        return self.xp.moveaxis(split, 0, 2)

    def _grouped_bias(self, bias: Array | None, like: Array) -> Array:
        shape = (*like.shape[:2], *[1] * (like.ndim - 2))
        if bias is None:
            return self.xp.zeros(shape, self.dtype)
        return bias.astype(self.dtype).reshape(shape)

    def _blocks(
        self, coarse: Array, axes: Sequence[Axis]
    ) -> Iterator[tuple[_Index, _Index, list[Axis]]]:
        """Matching parts of the coarse and fine arrays, and the axes that join them."""
        for groups, samples, *cells in self._boxes(coarse, self.rows + coarse.shape[1]):
            parts = [around_coarse(*pair) for pair in zip(axes, cells, strict=True)]
            yield (
                (groups, _ALL, samples, *cells),
                (groups, _ALL, samples, *(under for _, under in parts)),
                [axis for axis, _ in parts],
            )

    def _boxes(self, array: Array, items_per_cell: int) -> Iterator[_Index]:
        """Cut (groups, n, cells...) into even boxes that fit a block, keeping inner axes whole."""
        if array.size == 0:
            return iter(())
        room = self.block_items // items_per_cell
        cuts = []
        for size in reversed((len(array), *array.shape[2:])):
            step = ceil_div(size, ceil_div(size, max(room, 1)))
            cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
            room //= step
        return itertools.product(*reversed(cuts))
