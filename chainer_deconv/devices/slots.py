"""Stand-ins for the arrays and numbers of a call, while its plan is made.

A slot has no values. So a function cannot work on it behind the plan's back: it fails instead.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape

ALIGNMENT = 16  # bytes, of the widest access of a GPU's thread


class Number:
    """One that may change in each call. Only its sign is known, so it compares only with 0."""

    __slots__ = "index", "sign"

    def __init__(self, index: int, sign: float) -> None:
        self.index, self.sign = index, sign

    def __gt__(self, zero: int) -> bool:
        assert zero == 0
        return self.sign > 0


class Address(NamedTuple):
    """A slot's, as CuPy's ``array.data`` has it."""

    number: int
    ptr: int  # from an aligned start


class Slot:
    """A view of one of a plan's numbered arrays. It has the attributes of NumPy's and CuPy's."""

    __slots__ = (
        "c_contiguous",
        "device",
        "dtype",
        "number",
        "offset",
        "shape",
        "size",
        "strides",
        "views",
    )
    aligned = True

    def __init__(
        self,
        device: Any,
        number: int,
        shape: Shape,
        dtype: Dtype,
        strides: Shape | None = None,
        offset: int = 0,
        views: tuple[Callable[[Array], Array], ...] = (),
    ) -> None:
        packed, step = [], dtype.itemsize
        for size in shape[::-1]:
            packed.append(step)
            step *= size
        self.device, self.number, self.shape, self.dtype = device, number, shape, dtype
        self.size, self.offset, self.views = step // dtype.itemsize, offset, views
        self.strides = own = tuple(packed[::-1])
        self.c_contiguous = True
        if strides is not None and strides != own:
            self.strides = tuple(
                [a if n > 1 else b for a, b, n in zip(strides, own, shape, strict=True)]
            )
            self.c_contiguous = self.strides == own

    flags = property(lambda self: self)
    ndim = property(lambda self: len(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    data = property(lambda self: Address(self.number, self.offset))
    _c_contiguous = property(lambda self: self.c_contiguous)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("a slot has no values: pass it to a kernel, or to drafts.call")

    def taken_from(self, array: Array) -> Array:
        """This view of the real array that has its number."""
        for view in self.views:
            array = view(array)
        return array

    def reshape(self, *sizes: Any) -> "Slot":
        shape = tuple(sizes[0]) if sizes and isinstance(sizes[0], tuple | list) else sizes
        if shape == self.shape:
            return self
        if -1 in shape:
            shape = tuple([self.size // -math.prod(shape) if n == -1 else n for n in shape])
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot reshape an array of shape {self.shape} into {shape}")
        strides = None if self.c_contiguous else self.strides_for(shape)
        if strides is None and not self.c_contiguous:
            return self.device.packed(self).reshape(shape)  # type: ignore[no-any-return]
        return self._view(operator.methodcaller("reshape", shape), shape, strides)

    def transpose(self, *axes: Any) -> "Slot":
        order = tuple(axes[0]) if isinstance(axes[0], tuple | list) else axes
        shape, strides = (tuple([each[i] for i in order]) for each in (self.shape, self.strides))
        return self._view(operator.methodcaller("transpose", order), shape, strides)

    def swapaxes(self, first: int, second: int) -> "Slot":
        order = [*range(self.ndim)]
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def __getitem__(self, index: Any) -> "Slot":
        """For slices, integers, None and an ellipsis."""
        index = index if isinstance(index, tuple) else (index,)
        index = index if ... in index else (*index, ...)  # Then the result is never a scalar.
        shape, strides, offset = [], [], 0
        axes = zip(self.shape, self.strides, strict=True)
        for entry in spelled_out(index, self.ndim):
            size, stride = (1, 0) if entry is None else next(axes)
            picked = range(size)[slice(None) if entry is None else entry]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride * picked.step)
            offset += stride * (picked.start if isinstance(picked, range) else picked)
        return self._view(operator.itemgetter(index), tuple(shape), tuple(strides), offset)

    def _view(self, view: Any, shape: Shape, strides: Shape | None, offset: int = 0) -> "Slot":
        offset, views = self.offset + offset, (*self.views, view)
        return Slot(self.device, self.number, shape, self.dtype, strides, offset, views)

    def strides_for(self, shape: Shape) -> Shape | None:
        """None if only a copy can have that shape."""
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] > 1]
        strides, left, step = [], 1, self.itemsize
        for size in shape[::-1]:
            while left % size:  # It takes in another axis, which must continue the last.
                length, stride = old.pop()
                if left > 1 and stride != left * step:
                    return None
                left, step = left * length, step if left > 1 else stride
            strides.append(step)
            left, step = left // size, step * size
        return tuple(strides[::-1])


def spelled_out(index: Sequence[Any], ndim: int) -> list[Any]:
    """An index without its ellipsis, and with an entry for every axis."""
    entries = [each for each in index if each is not ...]
    at = next((i for i, each in enumerate(index) if each is ...), len(index))
    unnamed = ndim - sum(each is not None for each in entries)
    return [*entries[:at], *[slice(None)] * unnamed, *entries[at:]]


def broadcast_to(array: Array, shape: Shape) -> Array:
    view = functools.partial(np.broadcast_to, shape=shape)  # CuPy's arrays take it too.
    if type(array) is not Slot:
        return view(array)
    own = [stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    return array._view(view, shape, (*[0] * (len(shape) - array.ndim), *own))
