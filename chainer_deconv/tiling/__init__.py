"""Run a fully convolutional model tile by tile."""

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import chainer
import numpy as np
from tqdm import tqdm

from chainer_deconv import tracing
from chainer_deconv.core.arguments import PerAxis, per_axis
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import CPU, device_of, find_device
from chainer_deconv.operations.base import Spec
from chainer_deconv.tiling import storage
from chainer_deconv.tiling.exact import Exact
from chainer_deconv.tiling.plan import APPROXIMATE, HALO, Job, Tile
from chainer_deconv.tiling.statistics import NotLocal
from chainer_deconv.tiling.vouched import Runner, Vouched
from chainer_deconv.tracing import parts
from chainer_deconv.tracing.trace import Trace, Untraceable

_TILE_PIXELS = 1 << 18  # by default


def tiled(
    model: Callable[[chainer.Variable], Any],
    x: Any,
    tile: PerAxis | None = None,
    out: Any = None,
    progress: bool = False,
    *,
    halo: PerAxis | None = None,
    approximate: bool = False,
) -> Any:
    """Compute ``model(x)`` in test mode, over overlapping tiles, with the same result.

    The overlap comes from a trace of the model: see :doc:`tiling`. Sums over the whole input take
    a pass of their own. A model that cannot be tiled raises a :class:`ValueError` that says why,
    and where.

    Args:
        model: A link, or a function, of one variable. It gives a variable, or a tuple, list or
            dict of them. A link may be on another device than ``x``.
        x: The input, ``(n, channels, d...)``: an array, a memory map, or anything that slices like
            one, such as those of h5py, Zarr and xarray. Dask's give :ref:`lazy <dask>` results.
        tile: The size of a tile in input pixels, before its overlap is added. The default is 512 in
            2-D, 64 in 3-D, and as many pixels in 1-D.
        out: Such an array for each result. By default they are made on the device of ``x``.
        progress: Show a progress bar, with input pixels per second.
        halo: The input pixels that a tile needs on each side, instead of what the trace says. With
            it, code that the trace cannot follow is taken to be local.
        approximate: Run any model on each tile by itself, and blend neighbours. Needs ``halo``.

    Returns:
        ``out``.

    >>> model = L.Deconvolution2D(3, 3, ksize=4, stride=2, pad=1)
    >>> x = np.random.rand(1, 3, 100, 70).astype("f")
    >>> np.allclose(chainer_deconv.tiled(model, x, tile=32), model(x).array, atol=1e-5)
    True
    """
    x = storage.unwrapped(x)
    storage.check_input(x)
    ndim = len(x.shape) - 2
    sizes = per_axis("tile", round(_TILE_PIXELS ** (1 / ndim)) if tile is None else tile, ndim, 1)
    halos = None if halo is None else per_axis("halo", halo, ndim, least=0)
    if approximate and halo is None:
        raise ArgumentError("approximate=True needs halo=, the input pixels to add on each side")
    if storage.is_lazy(x) and out is not None:
        raise ArgumentError("out must be None if x is a Dask array: store the lazy result instead")
    is_link = isinstance(model, chainer.Link)
    device = device_of(model.device.send(np.empty(0))) if is_link else find_device(x) or CPU  # type: ignore[attr-defined]
    runner, spec = Runner(model, device), Spec(tuple(map(int, x.shape)), x.dtype)
    axes = [
        axis for axis, size in enumerate(sizes, start=2) if x.shape[axis] > size and all(x.shape)
    ]
    if not axes and not storage.is_lazy(x):
        with _bar(spec, 1, progress) as bar:
            structure, results = runner(
                storage.read(x, parts.slices(tuple(map(range, spec.shape))))
            )
            out, targets = storage.outputs(out, x, structure, results)
            for target, y in zip(targets, results, strict=True):
                storage.write(target, (...,), y, ())  # type: ignore[arg-type]
            bar.update(bar.total)
        return out
    job = _job(runner, spec, sizes, axes, halos, approximate)
    if storage.is_lazy(x):
        return importlib.import_module(f"{__name__}.lazy").tiled(job, x)
    out, targets = storage.outputs(out, x, job.structure, job.results)
    with _bar(spec, job.levels + 1, progress) as bar:
        _run(job, x, targets, bar)
    return out


def _job(
    runner: Runner, x: Spec, tile: Shape, axes: Sequence[int], halo: Shape | None, blends: bool
) -> Job:
    model, hint = tracing.Model(runner.model, runs_foreign=not axes), HALO

    def trace(shape: Shape) -> Trace:
        return model.trace(runner.device, tracing.Input(shape, x.dtype))

    def vouched() -> Vouched:
        return Vouched(runner, x, tile, axes, halo or (), blends)

    job: Exact | Vouched
    try:
        try:
            whole = None if blends else _whole(trace, x.shape, tile, axes)
            exact = whole and Exact(whole, runner.device, tile, axes)
        except NotLocal:
            hint = APPROXIMATE
            raise
        except Untraceable as error:
            if (halo is None and axes) or "from call to call" in error.reason:
                raise
            hint, job = APPROXIMATE, vouched()
            job.check_locality()
        else:
            hint = APPROXIMATE
            job = exact or vouched()
            if whole and halo and exact and exact.reads_beyond(halo):
                # The user's smaller overlap counts wherever the model is the same on a tile.
                with contextlib.suppress(Exception):
                    own = vouched()
                    shapes = {tuple(map(len, each.read)) for each in own.tiles(0)}
                    job = job if any(whole.difference(trace(each)) for each in shapes) else own
    except Untraceable as error:
        raise error.told("tiled", hint) from None
    return job.cut_where_it_saves(tile)


def _whole(
    trace: Callable[[Shape], Trace], shape: Shape, tile: Shape, axes: Sequence[int]
) -> Trace:
    """A model may refuse a large input. If smaller ones show it to be the same, that is no
    matter."""
    try:
        return trace(shape)
    except Untraceable:
        raise
    except Exception:
        for unit in 1, 4, 16, 64:
            with contextlib.suppress(Exception):
                sizes = [
                    [
                        tile[i - 2] + more + (n - tile[i - 2]) % unit if i in axes else n
                        for i, n in enumerate(shape)
                    ]
                    for more in (0, unit, 3 * unit)
                ]
                first, *others = [trace(tuple(each)) for each in sizes]
                if not any(map(first.difference, others)):
                    return parts.resized(first, [shape])
        raise


def _bar(x: Spec, passes: int, is_shown: bool) -> Any:
    pixels = x.shape[0] * math.prod(x.shape[2:])
    return tqdm(total=pixels * passes, unit="px", unit_scale=True, disable=not is_shown)


def _run(job: Job, x: Any, targets: Sequence[Any], bar: Any) -> None:
    sums, passes = list[Array](), job.levels + 1

    def computed(level: int) -> Iterator[tuple[Tile, Sequence[Array]]]:
        tiles = [*job.tiles(level)]
        bar.set_description(f"pass {level + 1} of {passes}" if job.levels else None)
        for count, tile in enumerate(tiles, start=1):
            yield tile, job.compute(level, tile, storage.read(x, parts.slices(tile.read)), sums)
            storage.drop_pages(x, *targets)
            bar.update(bar.total * (level * len(tiles) + count) // (passes * len(tiles)) - bar.n)

    for level in range(job.levels):
        sums += job.total(level, computed(level))
    for tile, results in computed(job.levels):
        written = [(target, part) for target, part in zip(targets, tile.parts, strict=True) if part]
        for (target, part), y in zip(written, results, strict=True):
            storage.write(target, parts.slices(part.write), y, part.shared)
