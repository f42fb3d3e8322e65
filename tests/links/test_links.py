import copy
import inspect
import pickle

import chainer
import chainer.link_hooks
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv.links as L

LINKS = {
    "Deconvolution1D": (1, ()),
    "Deconvolution2D": (2, ()),
    "Deconvolution3D": (3, ()),
    "DeconvolutionND": (4, (4,)),
}


def sample(ndim, channels=4):
    return np.random.default_rng(0).standard_normal((2, channels, *[3] * ndim)).astype("f")


@pytest.mark.parametrize("name", LINKS)
def test_arguments_and_attributes_are_stock(name):
    ours, stock = getattr(L, name), getattr(chainer.links, name)
    names = [name for name in inspect.signature(stock).parameters if name != "kwargs"]
    assert list(inspect.signature(ours).parameters)[: len(names)] == names
    ours, stock = (link(*LINKS[name][1], 4, 6, 3, 2, 1, groups=2) for link in (ours, stock))
    for attribute in ("out_channels", "ksize", "stride", "pad", "outsize", "dilate", "groups"):
        assert getattr(ours, attribute) == getattr(stock, attribute)


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize("nobias", [False, True])
@pytest.mark.parametrize(("writer", "reader"), [(L, chainer.links), (chainer.links, L)])
def test_npz_goes_both_ways(tmp_path, name, nobias, writer, reader):
    ndim, leading = LINKS[name]
    options = {"stride": 2, "pad": 1, "nobias": nobias, "groups": 2}
    saved = getattr(writer, name)(*leading, 4, 6, 3, initial_bias=0.5, **options)
    loaded = getattr(reader, name)(*leading, None, 6, 3, **options)
    chainer.serializers.save_npz(tmp_path / "link.npz", saved)
    chainer.serializers.load_npz(tmp_path / "link.npz", loaded)
    assert_close(loaded(sample(ndim)).array, saved(sample(ndim)).array)


def normalized(library, name):
    link = getattr(library, name)(*LINKS[name][1], 4, 5, 3, 2)
    return link.add_hook(chainer.link_hooks.SpectralNormalization())


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize(("writer", "reader"), [(L, chainer.links), (chainer.links, L)])
def test_spectral_normalization_is_that_of_stock(tmp_path, name, writer, reader):
    saved, loaded, x = normalized(writer, name), normalized(reader, name), sample(LINKS[name][0])
    assert isinstance(loaded, getattr(chainer.links, name)) and loaded.W_u.shape == (5,)
    chainer.serializers.save_npz(tmp_path / "link.npz", saved)
    chainer.serializers.load_npz(tmp_path / "link.npz", loaded)
    assert_close(loaded(x).array, saved(x).array)


@pytest.mark.parametrize("name", LINKS)
def test_hooks_and_graph_dumps_see_the_names_of_stock(name):
    def names(library):
        link = getattr(library, name)(*LINKS[name][1], 4, 5, 3)
        with chainer.function_hooks.TimerHook() as nodes, chainer.link_hooks.TimerHook() as links:
            y = link(sample(LINKS[name][0]))
        return list(nodes.summary()), list(links.summary()), y.creator.label

    assert names(L) == names(chainer.links)


def test_in_channels_may_be_left_out():
    link = L.Deconvolution2D(6, np.array([3, 2]))
    assert link.W.array is None
    assert link(sample(2, channels=5)).shape == (2, 6, 5, 4)
    assert link.W.shape == (5, 6, 3, 2)


def test_outsize_of_a_call_does_not_stick():
    link = L.Deconvolution1D(4, 2, 3, stride=2, output_padding=1)
    assert [link(sample(1), outsize=size).shape[2] for size in (6, None, 7)] == [6, 8, 7]


def test_trains_as_first_layer(backend):
    link = L.Deconvolution2D(None, 2, 3, stride=4, outsize=(None, 12))
    link.to_device(backend.chainer_device)
    (x,) = backend.send(sample(2))
    optimizer = chainer.optimizers.SGD(0.5).setup(link)
    losses = []
    for _ in range(30):
        link.cleargrads()
        loss = chainer.functions.mean((link(x) - 1) ** 2)
        loss.backward()
        optimizer.update()
        losses.append(float(loss.array))
    assert link(x).shape == (2, 2, 11, 12)
    assert losses[-1] < losses[0] / 20


class Doubled(L.Deconvolution2D):
    def __init__(self):
        super().__init__(4, 2, 3)

    def forward(self, x):
        return 2 * super().forward(x)


def test_subclass_copies_and_pickles():
    link = Doubled()
    expected = 2 * chainer.functions.deconvolution_2d(sample(2), link.W, link.b).array
    for twin in link, link.copy(), copy.deepcopy(link), pickle.loads(pickle.dumps(link)):
        assert_close(twin(sample(2)).array, expected)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("stride", [(2,), (3, 2), (2, 4, 1)])
def test_bilinear_interpolates_each_channel(backend, stride, groups):
    def ramp(scale):
        centres = [(np.arange(6 * step) + 0.5) / step for step in scale]
        return np.multiply.outer([1, 2, 3, 4], sum(np.ix_(*centres)))[None].astype("f")

    ksize, pad = [2 * s - s % 2 for s in stride], [s // 2 for s in stride]
    link = L.DeconvolutionND(
        len(stride), 4, ksize, None, stride, pad, groups=groups, initialW=L.Bilinear()
    )
    link.to_device(backend.chainer_device)
    y = link(*backend.send(ramp([1] * len(stride))))
    inner = (..., *[slice(step, -step) for step in stride])
    assert_close(y.array[inner], ramp(stride)[inner])
