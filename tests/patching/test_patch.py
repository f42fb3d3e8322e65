"""Chainer's own layers, patched, against themselves unpatched."""

import copy
import dataclasses
import functools
import pickle

import chainer
import chainer.computational_graph
import chainer.functions as F
import chainer.gradient_check
import chainer.link_hooks
import chainer.links as L
import numpy as np
import pytest
import reference
from chainer.functions import deconvolution_2d  # a name imported before any patch
from chainer.functions.connection import convolution_2d, convolution_nd
from layers import forward_backward, random_layer
from reference import assert_close

import chainer_deconv
from chainer_deconv.devices import drafts
from chainer_deconv.engine import dispatch
from chainer_deconv.operators import convolution

# A stock function, the shapes of x, W and b, and its options.
CALLS = {
    "convolution_1d": (F.convolution_1d, (2, 3, 9), (4, 3, 2), 4, {"stride": 2, "dilate": 2}),
    "convolution_2d": (F.convolution_2d, (2, 4, 7, 6), (6, 2, 3, 2), 6, {"pad": 1, "groups": 2}),
    "cover_all, 2-D": (
        F.convolution_2d,
        (2, 3, 7, 8),
        (2, 3, 3, 3),
        2,
        {"stride": (3, 2), "cover_all": True},
    ),
    "cover_all, 3-D": (
        F.convolution_3d,
        (1, 2, 6, 5, 2),
        (2, 2, 3, 3, 3),
        2,
        {"stride": 2, "cover_all": True},
    ),
    "convolution_nd": (
        F.convolution_nd,
        (1, 2, 3, 3, 3, 3),
        (2, 2, 2, 2, 2, 2),
        2,
        {"pad": [1, 0, 1, 0]},
    ),
    "dilated": (F.dilated_convolution_2d, (2, 3, 9, 9), (2, 3, 3, 3), 2, {"pad": 2, "dilate": 2}),
    "depthwise": (F.depthwise_convolution_2d, (2, 3, 6, 6), (2, 3, 3, 3), 6, {"stride": 2}),
    "deconvolution_1d": (F.deconvolution_1d, (2, 3, 5), (3, 2, 4), 2, {"stride": 3, "pad": 2}),
    "deconvolution_2d": (
        deconvolution_2d,
        (2, 3, 4, 5),
        (3, 2, 4, 4),
        2,
        {"stride": 2, "outsize": (None, 13)},
    ),
    "cropped": (
        F.deconvolution_2d,
        (2, 4, 4, 5),
        (4, 1, 3, 3),
        2,
        {"stride": 2, "outsize": (8, 10), "groups": 2},
    ),
    "deconvolution_3d": (
        F.deconvolution_3d,
        (1, 2, 3, 2, 3),
        (2, 3, 2, 2, 2),
        3,
        {"stride": 2, "dilate": 2},
    ),
}


@pytest.fixture
def passes(monkeypatch):
    """Lists those that we run."""
    ran, fill = [], dispatch.fill

    def recording(selection, *others):
        if selection.operator is convolution.OPERATOR:
            drafts.call(ran.append, selection.problem.title)
        fill(selection, *others)

    monkeypatch.setattr(dispatch, "fill", recording)
    yield ran
    chainer_deconv.unpatch()


def arrays_for(name, dtypes="ddd"):
    function, *shapes, options = CALLS[name]
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(s).astype(t) for s, t in zip(shapes, dtypes, strict=True)]
    return [*arrays, random.standard_normal(function(*arrays, **options).shape).astype(dtypes[0])]


def small_model():
    np.random.seed(0)
    return chainer.Sequential(
        L.Convolution2D(None, 4, 3, 2, 1), F.relu, L.Deconvolution2D(None, 2, 4, 2, 1)
    )


def image(seed=0):
    return np.random.default_rng(seed).standard_normal((2, 3, 8, 8), "f")


def gradients_of(model, x):
    model.cleargrads()
    F.sum(model(x) ** 2).backward()
    return [each.grad.copy() for each in model.params()]


def assert_all_close(actual, expected, tolerance=None):
    for one, other in zip(actual, expected, strict=True):
        assert one.dtype == other.dtype
        assert_close(one, other, tolerance)


@pytest.mark.parametrize("dtypes", ["ddd", "fff", "fdf", "efe"])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.one_in(12)
def test_same_results(backend, passes, name, dtypes):
    function, *_, options = CALLS[name]
    arrays = arrays_for(name, dtypes)
    expected = forward_backward(*arrays, function, **options)
    assert not passes
    with chainer_deconv.patch():
        found = forward_backward(*backend.send(*arrays), function, **options)
    assert sorted(passes) == ["convolution", "deconvolution", "filter gradient"]
    assert_all_close(found, expected, {"d": 1e-12, "f": 1e-5, "e": 5e-3}[dtypes[0]])


@pytest.mark.parametrize("seed", range(30))
def test_random_layers_against_the_reference(passes, seed):
    layer = random_layer(seed)
    layer = dataclasses.replace(layer, pad=0, extra=tuple(map(abs, layer.extra)))
    arrays = layer.arrays("float64")
    chainer_deconv.patch()
    found = forward_backward(*arrays, F.deconvolution_nd, **layer.options | {"pad": 0})
    assert_all_close(found, reference.everything(layer, *arrays))
    assert len(passes) == 3


@pytest.mark.parametrize("name", ["cover_all, 2-D", "deconvolution_3d"])
def test_double_backprop(passes, name):
    function, *_, options = CALLS[name]
    *inputs, gy = arrays_for(name)
    chainer_deconv.patch()
    chainer.gradient_check.check_double_backward(
        lambda *given: function(*given, **options) ** 2, inputs, gy, inputs, rtol=1e-5
    )
    assert passes


@pytest.mark.parametrize("dtypes", ["fff", "edf", "dfe", "fee"])
@pytest.mark.parametrize("name", ["convolution_1d", "deconvolution_3d"])
def test_chainer_accepts_the_gradients_of_mixed_dtypes(passes, name, dtypes):
    function, *_, options = CALLS[name]
    *inputs, gy = (np.repeat(array, 2, -1)[..., ::2] for array in arrays_for(name, dtypes))
    function, limits = (
        functools.partial(function, **options),
        {"dtype": "d", "rtol": 0.02, "atol": 0.02},
    )
    chainer_deconv.patch()
    with chainer.using_config("debug", True):
        chainer.gradient_check.check_backward(function, inputs, gy, **limits)
    chainer.gradient_check.check_double_backward(function, inputs, gy, inputs, **limits)
    assert passes


class Doubled(L.Deconvolution2D):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("link", "ndim"),
    [
        (L.Convolution1D(3, 2, 3), 1),
        (L.Convolution2D(3, 2, 3), 2),
        (L.ConvolutionND(3, None, 2, 3), 3),
        (L.DilatedConvolution2D(3, 2, 2, dilate=2), 2),
        (L.DepthwiseConvolution2D(3, 2, 3), 2),
        (L.Deconvolution3D(3, 2, 2, 2), 3),
        (L.MLPConvolution2D(3, (4, 2), 3), 2),
        (L.Convolution2D(3, 2, 3).add_hook(chainer.link_hooks.WeightStandardization()), 2),
        (Doubled(3, 2, 4, 2, 1), 2),
    ],
)
def test_links_made_earlier(passes, link, ndim):
    x = np.random.default_rng(0).standard_normal((2, 3, *[5] * ndim), "f")
    expected = gradients_of(link, x)
    chainer_deconv.patch()
    assert_all_close(gradients_of(link, x), expected)
    assert "filter gradient" in passes


def test_patch_and_unpatch(passes):
    def is_patched():
        passes.clear()
        small_model()(image())
        return bool(passes)

    before = dict(vars(convolution_nd.ConvolutionND))
    with pytest.raises(KeyError), chainer_deconv.patch():
        with chainer_deconv.patch():
            assert is_patched()
        assert is_patched()
        raise KeyError
    assert not is_patched()
    for _ in range(2):
        chainer_deconv.patch()
    assert is_patched() and len(passes) == 2
    for _ in range(2):
        chainer_deconv.unpatch()
    assert not is_patched() and vars(convolution_nd.ConvolutionND) == before


@pytest.mark.parametrize("name", ["cropped", "deconvolution_3d", "cover_all, 3-D"])
@pytest.mark.parametrize("order", [["patch", "unpatch"], ["unpatch", "patch"]])
def test_a_graph_outlives_the_switch(passes, name, order):
    function, *_, options = CALLS[name]

    def switching(*inputs, **options):
        getattr(chainer_deconv, order[0])()
        y = function(*inputs, **options)
        getattr(chainer_deconv, order[1])()
        return y

    expected = forward_backward(*arrays_for(name), function, **options)
    assert_all_close(forward_backward(*arrays_for(name), switching, **options), expected)


def test_hooks_and_graph_dumps_see_the_same_nodes(passes):
    def observe():
        with chainer.function_hooks.TimerHook() as timer:
            y = small_model()(image())
        graph = chainer.computational_graph.build_computational_graph([y])
        assert "Deconvolution2DFunction" in graph.dump()
        return list(timer.summary()), sorted(node.label for node in graph.nodes), y.creator.outh

    expected = observe()
    chainer_deconv.patch()
    assert observe() == expected and passes


def test_static_graph(passes):
    class Static(chainer.Chain):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.inner = small_model()
                self.inner(image())

        @chainer.static_graph
        def __call__(self, x):
            return self.inner(x)

    expected = [gradients_of(Static().inner, image(seed)) for seed in range(3)]
    chainer_deconv.patch()
    model = Static()
    for seed in range(3):
        passes.clear()
        assert_all_close(gradients_of(model, image(seed)), expected[seed])
        assert "filter gradient" in passes


def test_pickles_and_snapshots_are_those_of_stock(passes, tmp_path):
    chainer_deconv.patch()
    model = small_model()
    expected = model(image()).array
    pickled = pickle.dumps(model)
    assert b"chainer_deconv" not in pickled
    chainer.serializers.save_npz(tmp_path / "model.npz", model)
    chainer_deconv.unpatch()
    loaded = small_model()
    chainer.serializers.load_npz(tmp_path / "model.npz", loaded)
    for each in loaded, pickle.loads(pickled), copy.deepcopy(model):
        assert_close(each(image()).array, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, W: F.convolution_2d(x[..., :1], W),
        lambda x, W: F.convolution_2d(x, W, cudnn_fast=True),
        lambda x, W: F.convolution_2d(x.astype("i"), W),
        lambda x, W: F.convolution_nd(x, W, groups=2),
        lambda x, W: F.deconvolution_2d(x, W, pad=9),
        lambda x, W: F.deconvolution_nd(x, W, outsize=(3, 3)),
    ],
)
def test_errors_stay_those_of_stock(passes, call):
    def error():
        with pytest.raises(Exception) as raised:
            call(image(), np.ones((3, 3, 3, 3), "f"))
        return raised.type, str(raised.value)

    expected = error()
    chainer_deconv.patch()
    assert error() == expected


class OwnCore(convolution_2d.Convolution2DFunction):
    def _forward_cpu_core(self, x, W, b):
        return super()._forward_cpu_core(x, np.sign(W), b)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, W: F.deconvolution_nd(x, W, np.ones(1, "f")),  # Stock broadcasts this bias.
        lambda x, W: OwnCore().apply((x, W))[0],
    ],
)
def test_what_only_stock_serves(passes, call, caplog):
    caplog.set_level("INFO", "chainer_deconv")
    inputs = image(), np.full((3, 3, 3, 3), 0.5, "f")
    expected = call(*inputs).array
    chainer_deconv.patch()
    assert (call(*inputs).array == expected).all() and not passes
    assert " stays with Chainer: " in caplog.text


def test_chainerx_and_ideep_go_to_stock(passes, monkeypatch):
    # Neither library installs any more, so these set what Chainer would.
    chainer_deconv.patch()
    node = convolution_nd.ConvolutionND(2)
    node._is_chainerx_fallback_mode = True
    node.forward((image(), np.ones((2, 3, 3, 3), "f")))
    monkeypatch.setattr(chainer.backends.intel64, "should_use_ideep", lambda level: True)
    F.convolution_nd(image(), np.ones((2, 3, 3, 3), "f"))
    assert not passes
