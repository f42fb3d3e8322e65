"""What version 0.1.0 stored still opens. Commit b99f7a3 wrote the files, on NumPy 1.23."""

import pickle
from pathlib import Path

import chainer
import chainer.link_hooks
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
import chainer_deconv.functions as F
import chainer_deconv.links as L

FOLDER = Path(__file__).parent / "stored/version1"
LINKS = {
    "Deconvolution1D": lambda: L.Deconvolution1D(2, 2, 4, 2, 1),
    "Deconvolution2D": lambda: L.Deconvolution2D(2, 4, 3, 2, "same", groups=2),
    "Deconvolution3D": lambda: L.Deconvolution3D(None, 1, 2, 2, output_padding=1, nobias=True),
    "DeconvolutionND": lambda: L.DeconvolutionND(
        4, 1, 1, 2, pad=[(0, 1), 0, 0, 0], dilate=(1, 1, 1, 2)
    ),
    "LocalConvolutionND": lambda: L.LocalConvolutionND(1, 2, 2, 5, 3, 2),
    "LocalDeconvolutionND": lambda: L.LocalDeconvolutionND(1, 2, 2, 3, 3, 2, outsize=8),
    "SpectralNormalization": lambda: L.Deconvolution2D(3, 5, 3, 2).add_hook(
        chainer.link_hooks.SpectralNormalization()
    ),
}


@pytest.fixture
def stored():
    """Under "calls": a callable, its arguments and its result at the time."""
    with chainer.using_config("train", False):
        yield pickle.loads((FOLDER / "objects.pickle").read_bytes())


def test_pickled_links_and_functions(stored):
    assert len(stored["calls"]) == 18
    for function, arguments, expected in stored["calls"].values():
        assert_close(chainer.as_variable(function(*arguments)).array, expected)
    assert stored["unused"](np.ones((1, 4, 2, 2), "f")).shape == (1, 2, 4, 4)


def test_pickled_names_and_errors(stored):
    modules = chainer_deconv, chainer_deconv.ops, F, L
    public = {getattr(module, name) for module in modules for name in module.__all__}
    assert len(stored["names"]) == 28 and set(stored["names"]) <= public
    assert all("stride=0" in str(error) for error in stored["errors"])


@pytest.mark.parametrize("name", LINKS)
def test_weights(stored, name):
    link, (_, inputs, expected) = LINKS[name](), stored["calls"][name]
    chainer.serializers.load_npz(FOLDER / f"{name}.npz", link)
    assert_close(link(*inputs).array, expected)
