"""The input and the outputs: arrays, memory maps, and whatever slices like them."""

import contextlib
import itertools
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core import structures
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import CPU, Device, device_of, find_device

Index = tuple[slice, ...]


def check_input(x: Any) -> None:
    if not _slices(x, "__getitem__"):
        raise ArgumentError(f"x is a {type(x).__name__}: must be an array, or slice like one")
    if len(x.shape) < 3 or np.isnan(x.shape).any():
        raise ArgumentError(f"x has shape {x.shape}: must be (n, channels, d...)")


def is_lazy(x: Any) -> bool:
    return hasattr(x, "__dask_keys__")


def unwrapped(x: Any) -> Any:
    """The array within a variable, or within xarray's."""
    return (
        x.array
        if isinstance(x, chainer.Variable)
        else x.data
        if hasattr(x, "dims") and hasattr(x, "coords")
        else x
    )


def on_host(array: Array) -> Array:
    return device_of(array).to_host(array)


def sent(array: Array, device: Device) -> Array:
    if device_of(array) is device:
        return array
    with device.current():
        return device.xp.asarray(on_host(array))


def read(x: Any, index: Index) -> Array:
    """A copy, since a model may write to its input."""
    with (device := find_device(x) or CPU).current():
        return device.xp.array(x[index], order="C")


def write(out: Any, index: Index, y: Array, shared: Shape) -> None:
    """On each axis, the first `shared` pixels already hold other tiles' shares."""
    y = sent(y, find_device(out) or CPU)
    if any(shared):
        earlier = read(out, index)
        earlier[tuple(slice(count, None) for count in shared)] = 0
        y = y + earlier
    out[index] = y


def outputs(out: Any, x: Any, structure: Any, results: Sequence[Any]) -> tuple[Any, list[Any]]:
    """`out`, checked, or new arrays with the results' shapes and dtypes. And the same, flat."""
    if out is None:
        with (device := find_device(x) or CPU).current():
            arrays = [device.empty(each.shape, each.dtype) for each in results]
        return structures.rebuilt(structure, arrays), arrays
    try:
        named = dict(_named("out", out, structure))
    except LookupError:
        raise ArgumentError(
            f"out must hold an array for each of the model's results, as in {structure}"
        ) from None
    for (name, array), result in zip(named.items(), results, strict=True):
        _check_output(name, array, result)
    for (first, a), (second, b) in itertools.combinations({"x": x, **named}.items(), 2):
        if _overlap(a, b):
            raise ArgumentError(f"{second} shares memory with {first}: must be apart")
    return out, [*named.values()]


def _named(name: str, out: Any, structure: Any) -> Iterator[tuple[str, Any]]:
    if structure is None:
        yield name, unwrapped(out)
        return
    if not isinstance(out, tuple | list | dict) or len(out) != len(structure):
        raise LookupError
    for key in structure if isinstance(structure, dict) else range(len(structure)):
        yield from _named(f"{name}[{key!r}]", out[key], structure[key])


def drop_pages(*maps: Any) -> None:
    """They would count as this process's memory. The file has their content, unless in mode 'c'."""
    for array in maps:
        if isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+"):
            with contextlib.suppress(AttributeError, OSError):  # Not every system can.
                array._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]


def _slices(array: Any, method: str) -> bool:
    is_like = isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "shape")
    return is_like and hasattr(array, method) and (find_device(array) or CPU).in_chainer


def _check_output(name: str, out: Any, result: Any) -> None:
    is_array = _slices(out, "__setitem__") and not is_lazy(out)
    if not (
        is_array and out.shape == result.shape and np.can_cast(result.dtype, out.dtype, "same_kind")
    ):
        given = f"{out.shape} {out.dtype}" if is_array else f"a {type(out).__name__}"
        raise ArgumentError(
            f"{name} is {given}: must be an array that holds {result.shape} {result.dtype}"
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ArgumentError(
            f"{name} is read-only: must be writable; open a memory map with 'r+' or 'w+'"
        )


def _overlap(a: Any, b: Any) -> bool:
    if (device := find_device(a)) is not find_device(b):
        return False
    if device is None:
        return a is b or (_place(a) is not None and _place(a) == _place(b))
    if device is not CPU:
        return bool(device.xp.may_share_memory(a, b))
    maps = [_map_of(a), _map_of(b)]
    with contextlib.suppress(AttributeError, TypeError, OSError):  # Not two maps of named files.
        if os.path.samefile(maps[0].filename, maps[1].filename):
            a, b = map(_in_file, (a, b), maps)
    return bool(np.shares_memory(a, b))


def _place(array: Any) -> object:
    """What names a data set of Zarr or h5py, however it was opened."""
    store = getattr(array, "store", None)
    root = getattr(store, "root", getattr(store, "path", None))  # in Zarr 3, and in Zarr 2
    if isinstance(root, str | os.PathLike):
        return os.path.realpath(os.path.join(root, array.path))
    return getattr(array, "store_path", None) or getattr(array, "id", None)


def _map_of(array: Any) -> Any:
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array


def _in_file(array: Array, whole: Any) -> Array:
    """A stand-in, never read, whose addresses are the array's places in its file."""
    start = mmap.PAGESIZE + whole.offset + array.ctypes.data - whole.ctypes.data
    interface = array.__array_interface__ | {"data": (start, True)}
    return np.asarray(type("Place", (), {"__array_interface__": interface})())
