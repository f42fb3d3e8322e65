"""``im2col_nd`` and its transpose ``col2im_nd``, for NumPy and CuPy alike.

An image is (groups, channels, n, fine...), its columns (groups, channels, k..., n, coarse...).
Axes whose windows overlap are done one at a time. That moves less data, and takes the sum of their
kernel sizes in array operations instead of the product.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.operators.convolution.geometry import Axis
from chainer_deconv.operators.convolution.windows import Window, windows

_ALL = slice(None)
_Index = tuple[slice, ...]


def col2im_nd(xp: Any, columns: Array, axes: Sequence[Axis], image: Array) -> None:
    """Add each column to the pixels of `image` under it."""
    image = _with_unit_taps(image, len(axes))
    *early, last = _stages(axes)
    for stage in early:
        folded = xp.zeros(_staged_shape(columns, axes, stage, unfolded=False), columns.dtype)
        for column_part, image_part in _parts(axes, stage):
            folded[image_part] += columns[column_part]
        columns = folded
    for column_part, image_part in _parts(axes, last):
        target = image[image_part]
        target += columns[column_part]


def im2col_nd(xp: Any, image: Array, axes: Sequence[Axis], dtype: Dtype) -> Array:
    """The pixels of `image` under each coarse pixel, with zeros for those outside it."""
    image = _with_unit_taps(image, len(axes))
    for stage in reversed(_stages(axes)):
        columns = xp.zeros(_staged_shape(image, axes, stage, unfolded=True), dtype)
        for column_part, image_part in _parts(axes, stage):
            columns[column_part] = image[image_part]
        image = columns
    return image


def _with_unit_taps(image: Array, ndim: int) -> Array:
    return image[(_ALL, _ALL, *[None] * ndim)]


def _stages(axes: Sequence[Axis]) -> list[list[int]]:
    """The axes to fold together, in order. The last stage touches the image itself."""
    shrinking = [i for i, axis in enumerate(axes[:-1]) if axis.fine < axis.kernel * axis.coarse]
    return [[i] for i in shrinking] + [[i for i in range(len(axes)) if i not in shrinking]]


def _staged_shape(
    array: Array, axes: Sequence[Axis], stage: list[int], unfolded: bool
) -> list[int]:
    shape = list(array.shape)
    for i in stage:
        sizes = (axes[i].kernel, axes[i].coarse) if unfolded else (1, axes[i].fine)
        shape[2 + i], shape[3 + len(axes) + i] = sizes
    return shape


def _parts(axes: Sequence[Axis], stage: list[int]) -> Iterator[tuple[_Index, _Index]]:
    """For each tap of the stage's axes, the matching parts of the columns and the image."""
    ndim = len(axes)
    combination: tuple[Window, ...]
    for combination in itertools.product(*(windows(axes[i]) for i in stage)):
        column_part, image_part = [_ALL] * (3 + 2 * ndim), [_ALL] * (3 + 2 * ndim)
        for i, window in zip(stage, combination, strict=True):
            column_part[2 + i] = slice(window.tap, window.tap + 1)
            column_part[3 + ndim + i] = window.coarse
            image_part[3 + ndim + i] = window.fine
        yield tuple(column_part), tuple(image_part)
