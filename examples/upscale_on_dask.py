"""Upscale a volume from Zarr to Zarr, on the workers of a Dask cluster."""

import argparse
from pathlib import Path

import chainer
import dask.array
import distributed
import numpy as np

import chainer_deconv


def upscaler() -> chainer.Link:
    """Untrained. Put your own model here."""
    weights = chainer.initializers.HeNormal(rng=np.random.RandomState(0))
    return chainer.Sequential(
        chainer.links.Convolution3D(1, 16, 3, pad=1, initialW=weights),
        chainer.functions.relu,
        chainer.links.Deconvolution3D(16, 1, 4, 2, 1, initialW=weights),
    )


def upscale(source: Path, target: Path, tile: int) -> None:
    volume = dask.array.from_zarr(source)  # (depth, height, width)
    large = chainer_deconv.tiled(upscaler(), volume[None, None].astype("float32"), tile)
    large[0, 0].to_zarr(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Zarr array with three axes")
    parser.add_argument("target", type=Path, help="a new Zarr array")
    parser.add_argument("--tile", type=int, default=64)
    parser.add_argument("--scheduler", help="its address; by default, two workers start here")
    arguments = parser.parse_args()
    local = {} if arguments.scheduler else {"n_workers": 2, "dashboard_address": None}
    with distributed.Client(arguments.scheduler, **local):
        upscale(arguments.source, arguments.target, arguments.tile)


if __name__ == "__main__":
    main()
