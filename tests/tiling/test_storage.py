"""Tiles come from, and go to, memory maps, h5py and Zarr."""

import os

import chainer.links as L
import h5py
import numpy as np
import pytest
import zarr
from reference import assert_close

from chainer_deconv import tiled


@pytest.fixture
def model():
    return L.Convolution2D(2, 2, 3, pad=1)


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((1, 2, 50, 50), "f")


@pytest.mark.parametrize("mode", ["r", "c"])
def test_memory_maps(tmp_path, model, x, mode):
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mode)
    if mode == "c":
        mapped[...] = x = -x  # Only this process has these values.
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", "f", x.shape)
    assert tiled(model, mapped, 16, out) is out
    assert_close(np.load(tmp_path / "y.npy"), model(x).array)
    with pytest.raises(ValueError, match="shares memory"):
        tiled(model, mapped, 16, np.load(tmp_path / "x.npy", "r+"))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_under_another_name(tmp_path, model, x, link):
    np.save(tmp_path / "x.npy", x)
    link(tmp_path / "x.npy", tmp_path / "y.npy")
    with pytest.raises(ValueError, match="out shares memory with x"):
        tiled(model, np.load(tmp_path / "x.npy", "r"), 16, np.load(tmp_path / "y.npy", "r+"))
    assert (np.load(tmp_path / "x.npy") == x).all()


@pytest.mark.parametrize("axis", range(4))
def test_disjoint_parts_of_one_map(tmp_path, model, x, axis):
    np.save(tmp_path / "both.npy", np.concatenate([x, x], axis))
    first, second = (np.split(np.load(tmp_path / "both.npy", "r+"), 2, axis) for _ in range(2))
    assert_close(tiled(model, first[0], 16, first[1]), model(x).array)
    assert_close(tiled(model, first[0], 16, second[1]), model(x).array)
    with pytest.raises(ValueError, match="shares memory"):
        tiled(model, np.asarray(first[1]), 16, second[1])


@pytest.mark.parametrize("options", [{}, {"halo": 2, "approximate": True}])
@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_whatever_slices(tmp_path, model, x, library, options):
    if library == "h5py":
        group = h5py.File(tmp_path / "data.h5", "w")
    else:
        group = zarr.open_group(tmp_path / "data.zarr", mode="w")
    group["x"], group["y"] = x, np.ones_like(x)
    assert_close(tiled(model, group["x"], 16, **options), model(x).array)
    assert_close(tiled(model, group["x"], 16, group["y"], **options)[...], model(x).array)
    with pytest.raises(ValueError, match="shares memory"):
        tiled(model, group["x"], 16, group["x"], **options)
