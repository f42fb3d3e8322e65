"""The three passes as matrix products on columns, in bounded blocks, for NumPy and CuPy alike.

Arrays are viewed as (groups, channels, n, pixels...), and W as (groups, coarse channels, rows),
with a row for each fine channel and tap.
"""

import itertools
from collections.abc import Iterator, Sequence

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import Device
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.convolution.geometry import Axis
from chainer_deconv.operators.convolution.problem import Problem
from chainer_deconv.operators.convolution.unfolding import col2im_nd, im2col_nd
from chainer_deconv.operators.convolution.windows import around_coarse, around_fine
from chainer_deconv.operators.pointwise.arrays import compute

_ALL = slice(None)
_Index = tuple[slice, ...]


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [candidate(problem)]


def candidate(problem: Problem, block_bytes: int | None = None) -> Candidate:
    """At most four blocks are alive at once."""

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        method = _Columns(
            problem.resized(inputs, outputs), block_bytes or problem.device.block_bytes
        )
        sum_up = (method.convolve, method.deconvolve, method.filter_gradient)[problem.which]
        first, second, bias = (*inputs, None)[:3]
        sum_up(first, second, bias, outputs[0])
        finish(problem.device, problem.formula, scalars[0], outputs[0], *inputs[3:])

    return Candidate("columns", lambda: run)


def finish(device: Device, formula: str, number: float, *arrays: Array) -> None:
    """An epilogue, in the place of the first array."""
    flats, step = [each.reshape(-1) for each in arrays], device.cache_bytes // 32
    for start in range(0, len(flats[0]) * (formula != "copy"), step):
        chunks = [each[start : start + step] for each in flats]
        chunks[0][...] = compute(device.xp, formula, number, *chunks)


class _Columns:
    def __init__(self, problem: Problem, block_bytes: int) -> None:
        self.xp, self.assign = problem.device.xp, problem.device.assign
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
        # A pixel is rounded once, when its sum is complete, so go through the result tile by tile.
        for groups, samples, *pixels in self._boxes(fine, fine.shape[1]):
            parts = [around_fine(*pair) for pair in zip(self.geometry.axes, pixels, strict=True)]
            tile = fine[(groups, _ALL, samples, *pixels)]
            total = self.xp.empty(tile.shape, self.dtype)
            total[...] = start[groups]
            source = coarse[(groups, _ALL, samples, *(under for _, under in parts))]
            self._add_deconvolution(source, W[groups], [axis for axis, _ in parts], total)
            self.assign(tile, total)

    def convolve(self, fine: Array, W: Array, bias: Array | None, out: Array) -> None:
        fine, coarse, W = self._grouped(fine), self._grouped(out), self._matrices(W)
        start = None if bias is None else self._grouped_bias(bias, coarse)
        for coarse_part, fine_part, axes in self._blocks(coarse, self.geometry.axes):
            groups, block = coarse_part[0], coarse[coarse_part]
            product = self._product(W[groups], self._columns(fine[fine_part], axes))
            product = product.reshape(block.shape)
            if start is not None:
                product += start[groups]
            self.assign(block, product)

    def filter_gradient(self, coarse: Array, fine: Array, bias: Array | None, out: Array) -> None:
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
            self.assign(out, total)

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
            fine = self._contiguous(fine)  # Convert each pixel once, not once for each tap.
        # (groups, fine channels, k..., n, coarse...) -> (groups, rows, positions)
        return im2col_nd(self.xp, fine, axes, self.dtype).reshape(len(fine), self.rows, -1)

    def _packed(self, block: Array) -> Array:
        # (groups, channels, n, pixels...) -> (groups, channels, positions)
        # Rows of one sample need no copy, since BLAS takes any step between channels.
        is_usable = block.dtype == self.dtype and block[0, 0].flags.c_contiguous
        return (block if is_usable else self._contiguous(block)).reshape(*block.shape[:2], -1)

    def _matrices(self, W: Array) -> Array:
        return self._contiguous(W).reshape(self.geometry.groups, -1, self.rows)

    def _contiguous(self, array: Array) -> Array:
        if array.dtype == self.dtype and array.flags.c_contiguous:
            return array
        copy = self.xp.empty(array.shape, self.dtype)
        self.assign(copy, array)
        return copy

    def _grouped(self, array: Array) -> Array:
        # (n, all channels, pixels...) -> (groups, channels, n, pixels...), always as a view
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
        for groups, samples, *pixels in self._boxes(coarse, self.rows + coarse.shape[1]):
            parts = [around_coarse(*pair) for pair in zip(axes, pixels, strict=True)]
            yield (
                (groups, _ALL, samples, *pixels),
                (groups, _ALL, samples, *(under for _, under in parts)),
                [axis for axis, _ in parts],
            )

    def _boxes(self, array: Array, items_per_pixel: int) -> Iterator[_Index]:
        """Cut (groups, n, pixels...) into even boxes that fit a block, keeping inner axes whole."""
        if array.size == 0:
            return iter(())
        room = self.block_items // items_per_pixel
        cuts = []
        for size in reversed((len(array), *array.shape[2:])):
            step = ceil_div(size, ceil_div(size, max(room, 1)))
            cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
            room //= step
        return itertools.product(*reversed(cuts))
