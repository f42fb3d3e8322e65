"""The Caffe exporter writes what it can write rightly, and refuses the rest."""

import chainer
import chainer.functions as F
import numpy as np
import pytest
from chainer.exporters import caffe

import chainer_deconv.links as ours

stock = chainer.links


def to_caffe(link, folder):
    caffe.export(link, [chainer.Variable(np.ones((2, 4, 7, 7), "f"))], str(folder))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("options", [{}, {"stride": (2, 3), "pad": (1, 0)}])
def test_our_links_give_what_stock_ones_do(tmp_path_factory, options):
    W = np.random.default_rng(0).standard_normal((4, 6, 3, 3))
    links = (library.Deconvolution2D(4, 6, 3, initialW=W, **options) for library in (ours, stock))
    first, second = (to_caffe(link, tmp_path_factory.mktemp("model")) for link in links)
    assert first == second and len(first) == 2


def test_ordinary_layers_pass(tmp_path):
    model = chainer.Sequential(stock.Convolution2D(4, 4, 2, 2), lambda x: F.max_pooling_2d(x, 2))
    assert len(to_caffe(model, tmp_path)) == 2


@pytest.mark.parametrize(
    "layer",
    [
        ours.Deconvolution2D(4, 6, 3, 2, pad="same"),
        ours.Deconvolution2D(4, 6, 3, 2, dilate=2),
        ours.Deconvolution2D(4, 6, 3, 2, output_padding=1),
        stock.Deconvolution2D(4, 6, 3, dilate=2),
        stock.Deconvolution2D(4, 6, 3, 2, outsize=(16, 16)),
        stock.Deconvolution2D(4, 6, 3, groups=2),
        stock.Convolution2D(4, 6, 3, dilate=2),
        stock.Convolution2D(4, 6, (1, 3)),
        lambda x: F.convolution_2d(x, np.ones((1, 4, 2, 2), "f"), stride=2, cover_all=True),
        lambda x: F.max_pooling_2d(x, 2, cover_all=False),
        lambda x: F.average_pooling_2d(x, 2),
    ],
)
def test_refusals(tmp_path, layer):
    with pytest.raises(ValueError, match="Caffe takes only"):
        to_caffe(chainer.Sequential(layer), tmp_path)
    assert not list(tmp_path.iterdir())
