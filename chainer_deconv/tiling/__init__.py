"""Run a fully convolutional model tile by tile."""

import contextlib
import itertools
import math
import mmap
from collections.abc import Callable
from typing import Any

import chainer
import numpy as np
from tqdm import tqdm

from chainer_deconv.core.arguments import Options as Options
from chainer_deconv.core.arguments import Outsize as Outsize
from chainer_deconv.core.arguments import Pad as Pad
from chainer_deconv.core.arguments import (
    PerAxis,
    per_axis,
)
from chainer_deconv.core.arguments import finite as finite
from chainer_deconv.core.arguments import integer as integer
from chainer_deconv.core.arguments import parse_options as parse_options
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.dtypes import check_dtype as check_dtype
from chainer_deconv.core.dtypes import sum_dtype as sum_dtype
from chainer_deconv.core.dtypes import tolerance as tolerance
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.errors import Refusal as Refusal
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.integers import ceil_div as ceil_div
from chainer_deconv.devices import device_of, find_device
from chainer_deconv.graph.checks import INPUT_NAMES as INPUT_NAMES
from chainer_deconv.graph.checks import array_of
from chainer_deconv.graph.checks import as_invalid_type as as_invalid_type
from chainer_deconv.graph.checks import check_arrays as check_arrays
from chainer_deconv.graph.checks import check_inputs as check_inputs
from chainer_deconv.graph.checks import count_axes as count_axes
from chainer_deconv.tiling.tracing import analyse
from chainer_deconv.tiling.tracks import Cut, cuts

_TILE_PIXELS = 1 << 18  # by default


def tiled(
    model: Callable[[chainer.Variable], Any],
    x: Any,
    tile: PerAxis | None = None,
    out: Array = None,
    progress: bool = False,
    *,
    halo: PerAxis | None = None,
) -> Array:
    """Compute ``model(x)`` in test mode, over overlapping tiles, with the same result.

    Scale, overlap and alignment come from the model's graph: see :doc:`tiling`. A model that is
    not local raises a :class:`ValueError` that says why.

    Args:
        model: A link, or a function, from one variable to one. A link may be on another device
            than ``x``.
        x: The input, ``(n, channels, d...)``. It may be a memory map.
        tile: The size of a tile in input pixels, before its overlap is added. The default is 512 in
            2-D, 64 in 3-D, and as many pixels in 1-D.
        out: An array or memory map for the result. By default it is made on the device of ``x``.
        progress: Show a progress bar, with input pixels per second.
        halo: The input pixels that a tile needs on each side, instead of what the graph says. With
            it, functions that the graph does not explain are taken to be local.

    Returns:
        ``out``.

    >>> model = L.Deconvolution2D(3, 3, ksize=4, stride=2, pad=1)
    >>> x = np.random.rand(1, 3, 100, 70).astype("f")
    >>> np.allclose(chainer_deconv.tiled(model, x, tile=32), model(x).array, atol=1e-5)
    True
    """
    x = array_of(x)
    _check_input(x)
    ndim = x.ndim - 2
    sizes = per_axis("tile", round(_TILE_PIXELS ** (1 / ndim)) if tile is None else tile, ndim, 1)
    halos = None if halo is None else per_axis("halo", halo, ndim, least=0)
    home = chainer.backend.get_device_from_array(x)
    device = model.device if isinstance(model, chainer.Link) else home

    def run(array: Array) -> tuple[chainer.Variable, chainer.Variable]:
        source = chainer.Variable(device.send(array), requires_grad=False)
        result = model(source)
        if not isinstance(result, (chainer.Variable, *chainer.get_array_types())):
            raise ArgumentError(f"the model gives a {type(result).__name__}: must be one variable")
        return source, chainer.as_variable(result)

    with (
        chainer.using_config("train", False),
        chainer.using_config("use_static_graph", False),
        chainer.using_device(device),
        chainer.no_backprop_mode(),
    ):
        shape, by_axis = _plan(lambda probe: run(np.zeros(probe, x.dtype)), x.shape, sizes, halos)
        tiles = list(itertools.product(*by_axis.values()))
        total = math.prod(x.shape[2:]) * len(x)
        with tqdm(total=total, unit="px", unit_scale=True, disable=not progress) as bar:
            for count, parts in enumerate(tiles, start=1):
                read = _index({part.source: part.read for part in parts}, x.ndim)
                y = run(home.xp.array(x[read], order="C"))[1].array
                if count == 1:
                    out = _output(out, x, shape or y.shape, y.dtype)
                _store(y, dict(zip(by_axis, parts, strict=True)), out)
                _drop_pages(x, out)
                bar.update(total * count // len(tiles) - bar.n)
    return out


def _plan(
    run: Any, shape: Shape, tile: Shape, halo: Shape | None
) -> tuple[Shape | None, dict[int, list[Cut]]]:
    """The output's shape, and the cuts of each of its tiled axes. Nothing for a single tile."""
    if all(map(int.__le__, shape[2:], tile)) or 0 in shape:
        return None, {}
    trace = analyse(run, shape, tile, is_trusting=halo is not None)
    whole, by_axis = list(trace.shape), {}
    for axis, track in trace.tracks.items():
        length, least = shape[track.source], trace.probe[track.source]
        track = track.resized(length - least)
        if halo is not None:
            pixels = math.ceil(halo[track.source - 2] / track.step)
            track = track._replace(spoilt=(pixels, pixels))
        whole[axis] = track.size
        by_axis[axis] = list(cuts(track, length, tile[track.source - 2], least))
    return tuple(whole), by_axis


def _check_input(x: Any) -> None:
    if (device := find_device(x)) is None or not device.in_chainer:
        raise ArgumentError(f"x is a {type(x).__name__}: must be a NumPy or CuPy array")
    if x.ndim < 3:
        raise ArgumentError(f"x has shape {x.shape}: must be (n, channels, d...)")


def _output(out: Array, x: Array, shape: Shape, dtype: Dtype) -> Array:
    if out is None:
        with device_of(x).current():
            return device_of(x).empty(shape, dtype)
    if getattr(out, "shape", None) != shape or not np.can_cast(dtype, out.dtype, "same_kind"):
        given = f"{out.shape} {out.dtype}" if hasattr(out, "dtype") else f"a {type(out).__name__}"
        raise ArgumentError(f"out is {given}: must be an array that holds {shape} {dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ArgumentError(
            "out is read-only: must be writable; open a memory map with 'r+' or 'w+'"
        )
    if _overlap(x, out):
        raise ArgumentError("out shares memory with x: must be apart, since tiles overlap")
    return out


def _overlap(x: Array, out: Array) -> bool:
    if device_of(x) is not find_device(out):
        return False
    if getattr(x, "filename", None) and str(x.filename) == str(getattr(out, "filename", None)):
        return bool(x.offset < out.offset + out.nbytes and out.offset < x.offset + x.nbytes)
    return bool(device_of(x).xp.may_share_memory(x, out))


def _store(y: Array, parts: dict[int, Cut], out: Array) -> None:
    expected = tuple(parts[a].size if a in parts else size for a, size in enumerate(out.shape))
    if y.shape != expected:
        raise ArgumentError(
            f"the model cannot be tiled: a tile gave shape {y.shape}, not {expected}"
        )
    kept = y[_index({axis: part.keep for axis, part in parts.items()}, y.ndim)]
    target = _index({axis: part.write for axis, part in parts.items()}, y.ndim)
    out[target] = chainer.backend.get_device_from_array(out).send(kept)


def _index(slices: dict[int, slice], ndim: int) -> tuple[slice, ...]:
    return tuple(slices.get(axis, slice(None)) for axis in range(ndim))


def _drop_pages(*maps: Array) -> None:
    """They would count as this process's memory. The file has their content, unless in mode 'c'."""
    for array in maps:
        if isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+"):
            with contextlib.suppress(AttributeError, OSError):  # Not every system can.
                array._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
