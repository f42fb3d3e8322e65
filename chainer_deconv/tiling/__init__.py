"""Run a fully convolutional model tile by tile."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import chainer
from tqdm import tqdm

from chainer_deconv.core.arguments import PerAxis, per_axis
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.graph.checks import array_of
from chainer_deconv.tiling import storage
from chainer_deconv.tiling.plan import Part, Plan
from chainer_deconv.tiling.runner import Runner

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

    Scale, overlap and alignment come from the model's graph: see :doc:`tiling`. A model that is
    not local raises a :class:`ValueError` that says why, and where.

    Args:
        model: A link, or a function, of one variable. It gives a variable, or a tuple, list or
            dict of them. A link may be on another device than ``x``.
        x: The input, ``(n, channels, d...)``: an array, a memory map, or anything that slices like
            one, such as h5py's and Zarr's. For a Dask array, the results are :doc:`lazy <dask>`.
        tile: The size of a tile in input pixels, before its overlap is added. The default is 512 in
            2-D, 64 in 3-D, and as many pixels in 1-D.
        out: Such an array for each result. By default they are made on the device of ``x``.
        progress: Show a progress bar, with input pixels per second.
        halo: The input pixels that a tile needs on each side, instead of what the graph says. With
            it, functions that the graph does not explain are taken to be local.
        approximate: Take a model that is not local, and blend neighbouring tiles. Needs ``halo``.

    Returns:
        ``out``.

    >>> model = L.Deconvolution2D(3, 3, ksize=4, stride=2, pad=1)
    >>> x = np.random.rand(1, 3, 100, 70).astype("f")
    >>> np.allclose(chainer_deconv.tiled(model, x, tile=32), model(x).array, atol=1e-5)
    True
    """
    x = array_of(x)
    storage.check_input(x)
    ndim = len(x.shape) - 2
    sizes = per_axis("tile", round(_TILE_PIXELS ** (1 / ndim)) if tile is None else tile, ndim, 1)
    halos = None if halo is None else per_axis("halo", halo, ndim, least=0)
    if approximate and halo is None:
        raise ArgumentError("approximate=True needs halo=, the input pixels to add on each side")
    if storage.is_lazy(x) and out is not None:
        raise ArgumentError("out must be None if x is a Dask array: store the lazy result instead")
    runner = Runner(model, storage.device_of(x))
    plan = Plan.of(runner, x, sizes, halos, approximate)
    if storage.is_lazy(x):
        return importlib.import_module(f"{__name__}.lazy").tiled(runner, x, plan)
    tiles, total = plan.tiles(), math.prod(x.shape[2:]) * x.shape[0]
    with tqdm(total=total, unit="px", unit_scale=True, disable=not progress) as bar:
        for count, each in enumerate(tiles, start=1):
            results = each.compute(runner, storage.read(x, each.read))
            if count == 1:
                out = storage.outputs(out, x, runner.form, plan.results or results)
            parts = each.parts or [Part(())] * len(results)
            for part, y, target in zip(parts, results, runner.form.flat(out), strict=True):
                storage.write(target, part.write, y, part.shared)
            storage.drop_pages(x, *runner.form.flat(out))
            bar.update(total * count // len(tiles) - bar.n)
    return out
