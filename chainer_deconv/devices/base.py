"""What every device does."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from chainer_deconv.core import settings
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import drafts


class _Stay:
    """A null context that runs no Python, since each layer enters one."""

    __enter__ = __exit__ = staticmethod("".format)


STAY: contextlib.AbstractContextManager[Any] = _Stay()  # type: ignore[assignment]


class Device:
    """A place where arrays lie. There is one object for each, so they compare by identity."""

    name: str
    xp: Any  # the module of its arrays
    backends: tuple[str, ...]  # that take its arrays, in order of preference
    backends_if_forced: tuple[str, ...] = ()
    in_chainer = True  # whether Chainer takes its arrays, which then behave as NumPy's do
    is_host = False  # Elsewhere, work is launched, and reading a result waits for it.
    shortest_row = 0  # that fills its vectors, which run along the last axis
    reads_any_strides = True  # whether its kernels take views as they are
    placement: Callable[[Array], object]  # Arrays with equal ones have one dtype and `can_update`.
    block_bytes: int  # of a temporary array: worth a call of the array library, yet bounded
    cache_bytes: int  # of a temporary array that is to be read again at once
    small_size: int  # Below this many elements, the array library is done before our kernel starts.
    index_dtype: Dtype  # of the indices that its kernels read and write
    memory_bytes = 0  # No plan is made for a larger array.
    in_use: list[object] | None = None  # While a graph is captured: the plans and routines it runs.
    branch: Callable[[int], int] | None = None  # Then also this: see `Recording.branch`.

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Within this block, the array library works on this device."""
        return STAY

    def settings(self) -> settings.Settings:
        return settings.Settings(settings.backend())

    def is_plain(self, array: object) -> bool:
        """Whether it is an aligned array on this device, and of no subclass."""
        return False

    def can_update(self, array: object) -> bool:
        """Whether it is plain, and a kernel can change it in place."""
        return False

    def shares_memory_with(self, other: "Device") -> bool:
        return other is self

    def empty(self, shape: Shape, dtype: Dtype, like: Array = None) -> Array:
        """A packed array. Where arrays have allocators, it takes that of the one it is `like`."""
        size = math.prod(shape) * dtype.itemsize
        try:
            if not (draft := drafts.current()):
                return self._allocate(size, shape, dtype, like)
            if size > self.memory_bytes:
                raise MemoryError
            return draft.empty(shape, dtype)
        except MemoryError as error:  # It keeps its class, since programs catch CuPy's.
            error.args = (
                f"the result, of shape {shape} and dtype {dtype}, needs {size / 2**30:,.1f} GiB "
                f"({size} bytes), more than is free on {self.name}",
            )
            raise

    def maker(self, shape: Shape, dtype: Dtype) -> Callable[[], Array]:
        """The quickest function that allocates such an array."""
        return functools.partial(self.empty, shape, dtype)

    def packed(self, array: Array, dtype: Dtype | None = None) -> Array:
        """The array, or else a copy, that is contiguous, aligned and of `dtype`."""
        dtype = array.dtype if dtype is None else dtype
        if array.flags.c_contiguous and array.dtype == dtype and not self.misalignment(array):
            return array
        drafts.call(operator.setitem, copy := self.empty(array.shape, dtype), ..., array)
        return copy

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def misalignment(self, array: Array) -> int:
        """The bytes by which it starts after an address that suits every kernel."""
        return 0

    def assign(self, target: Array, source: Array) -> None:
        """``target[...] = source``, for arrays of one shape. The source may be on the host."""
        raise NotImplementedError

    def constant(self, array: Array) -> Array:
        """A host array's content, here."""
        return array

    def to_host(self, array: Array) -> Array:
        return array.get()

    def _allocate(self, size: int, shape: Shape, dtype: Dtype, like: Array) -> Array:
        raise NotImplementedError
