"""Exported models give the same results in ONNX Runtime."""

import contextlib

import chainer
import chainer.functions as stock
import chainer.link_hooks
import numpy as np
import onnx_chainer
import pytest
import random_models
import reference
from layers import random_layer
from reference import Layer, assert_close
from runtime import session_of

import chainer_deconv
import chainer_deconv.functions as F
import chainer_deconv.links as L


def run_exported(model, x, other_x=None, **options):
    return session_of(model, x, **options)(x if other_x is None else other_x)[0]


def with_constants(function, *arrays, **options):
    return chainer.Sequential(lambda x: function(x, *arrays, **options))


def check(model, shape, **options):
    x = np.random.default_rng(0).standard_normal(shape, "f")
    with chainer.using_config("train", False):
        assert_close(run_exported(model, x, **options), model(x).array)


@pytest.fixture(params=["stock", "patched"])
def either_way(request):
    with chainer_deconv.patch() if request.param == "patched" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize(
    ("link", "ndim"),
    [
        (chainer.links.Deconvolution2D(4, 6, 3, 2, 1, dilate=2, groups=2, initial_bias=1), 2),
        (chainer.links.Deconvolution2D(4, 2, 4, 2, 1, outsize=(11, 13)), 2),
        (chainer.links.Deconvolution2D(4, 2, 2, 3, outsize=(19, 15), nobias=True), 2),
        (chainer.links.Deconvolution1D(4, 2, 3, 2, dilate=3), 1),
        (chainer.links.Deconvolution3D(4, 2, 3, 2, 1, outsize=(12, 11, 10), groups=2), 3),
        (chainer.links.Convolution2D(4, 2, 3, 2, (1, 0), dilate=(2, 1), groups=2), 2),
        (chainer.links.Convolution3D(4, 2, 2, 3, cover_all=True, dilate=(1, 3, 1)), 3),
        (chainer.links.DepthwiseConvolution2D(4, 2, 3), 2),
    ],
)
def test_stock_links(either_way, link, ndim):
    check(link, (2, 4, *[6] * ndim))


@pytest.mark.parametrize("opset", [7, 11])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "pad": [(0, 1), (2, 0)], "output_padding": (1, 0)},
        {"stride": 2, "pad": "same", "dilate": 2, "groups": 2},
        {"stride": 1, "dilate": 3, "output_padding": 2},
        {"stride": 5, "pad": "same", "output_padding": 4},
    ],
)
def test_our_links(options, opset):
    check(L.Deconvolution2D(4, 2, 3, initial_bias=1, **options), (2, 4, 3, 4), opset_version=opset)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(seed):
    layer = random_layer(seed)
    x, W, b, _ = layer.arrays()
    y = run_exported(with_constants(F.deconvolution_nd, W, b, **layer.options), x)
    assert_close(y, reference.deconvolution(layer, x, W, b))


@pytest.mark.parametrize(
    "options", [{"pad": "same"}, {"pad": [(2, 0), (0, 1)], "dilate": 2}, {"cover_all": True}]
)
def test_our_convolution(options):
    W = Layer((1, 1), 3).arrays()[1]
    check(with_constants(F.convolution_nd, W, stride=2, **options), (1, 2, 8, 7))


def test_mixed_dtypes():
    _, W, b, _ = Layer((1,), 3).arrays("float64")
    check(with_constants(F.deconvolution_nd, W, b.astype("e")), (2, 3, 4))


def test_other_sizes_than_the_example():
    link = chainer.links.Deconvolution2D(3, 2, 2, 3)
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 4), "f")
    y = run_exported(link, x[:1, :, :1, :1], x, input_shapes=("n", 3, "h", "w"))
    assert_close(y, link(x).array)


class Whole(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.down = chainer.links.Convolution2D(3, 4, 3, pad=1)
            self.norm = chainer.links.BatchNormalization(4, initial_avg_var=2)
            self.up = L.Deconvolution2D(4, 4, 4, 2, 1)
            self.score = chainer.links.Linear(None, 5)

    def forward(self, x):
        h = stock.leaky_relu(self.norm(self.down(x)))
        small = stock.max_pooling_2d(h, 2)
        h = stock.concat([h, self.up(small), stock.unpooling_2d(small, 2, cover_all=False)])
        h = stock.cast(stock.clip(h[:, 1:, 1:-1] * 2 + 1, -1.0, 3.0), "d")
        return stock.softmax(self.score(stock.cast(h, "f").reshape(len(x), -1)))


def test_whole_model(either_way):
    check(Whole(), (2, 3, 8, 8))


def test_what_forget_runs_is_exported():
    layer, x = L.Deconvolution1D(2, 3, 4, 2), np.random.rand(1, 2, 5).astype("f")
    assert_close(run_exported(lambda x: stock.forget(layer, x), x, -x), layer(-x).array)


def test_a_frozen_model_is_refused():
    with pytest.raises(ValueError, match="the model that it was made from"):
        session_of(chainer_deconv.frozen(stock.relu), np.ones((1, 2), "f"))


def test_no_spatial_axes():
    with pytest.raises(ValueError, match="spatial axes"):
        onnx_chainer.export(L.DeconvolutionND(0, 2, 2, ()), np.ones((1, 2), "f"))


def test_weights_are_no_inputs():
    model, x = Whole(), np.ones((2, 3, 8, 8), "f")
    with model.init_scope():
        model.unused = chainer.links.Linear(2, 2)
    graph = onnx_chainer.export(model, x).graph
    assert [each.name for each in graph.input] == ["Input_0"]
    assert not any("unused" in each.name for each in graph.initializer)
    assert len(onnx_chainer.export(model, x, export_params=False).graph.input) > 10


def test_a_refusal_names_the_line_and_writes_nothing(tmp_path):
    model = chainer.Sequential(lambda x: stock.lgamma(x))
    with pytest.raises(ValueError, match=r"LGamma at .*test_onnx.py:\d+"):
        onnx_chainer.export(model, np.ones(2, "f"), tmp_path / "model.onnx", no_testcase=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_files(tmp_path):
    link, x = L.Deconvolution1D(2, 2, 2), np.ones((1, 2, 3), "f")
    onnx_chainer.export_testcase(link, x, str(tmp_path), input_shapes=(1, 2, "n"), save_text=True)
    assert 'dim_param: "n"' in (tmp_path / "model.onnx.txt").read_text()
    exported = onnx_chainer.export(link, x, tmp_path / "other.onnx")
    assert (tmp_path / "other.onnx").read_bytes() == exported.SerializeToString()


def doubles(x):
    h = x + 1
    h.array *= 2
    return h


def unchains(x):
    h = x + 1
    h.unchain()
    return h * 2


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (doubles, "edits the values"),
        (lambda x: x + np.random.rand(2).astype("f"), "from call to call"),
        (lambda x: x - x.array.mean(), "reads the values"),
        (lambda x: x * chainer.Variable(x.array), "graph is cut"),
        (lambda x: x + stock.relu(x.array), "graph is cut"),
        (lambda x: x + stock.floor(x), "graph is cut"),
        (unchains, "graph is cut"),
    ],
)
def test_what_is_no_graph_is_refused_with_its_line(model, reason):
    with pytest.raises(ValueError, match=rf"{reason}.*test_onnx.py:\d+"):
        session_of(model, np.ones(2, "f"))


def test_noise_is_drawn_by_the_runtime():
    x = np.ones(20_000, "f")
    dropped = session_of(lambda x: stock.dropout(x, 0.2), x, train=True)
    assert {*dropped(x)[0]} == {0, 1.25} and abs(dropped(x)[0].mean() - 1) < 0.03
    drawn = session_of(lambda x: stock.gaussian(x, x * np.log(9)), x)
    assert abs(drawn(x)[0].std() - 3) < 0.1 and (drawn(x)[0] != drawn(x)[0]).any()


@pytest.mark.parametrize("train", [False, True])
def test_spectral_norm_of_a_fresh_model(train):
    link = chainer.links.Convolution2D(3, 8, 3).add_hook(chainer.link_hooks.SpectralNormalization())
    u = link.W_u.copy()
    check(model := chainer.Sequential(link), (1, 3, 5, 5), train=train)
    names = [
        each.name
        for each in onnx_chainer.export(model, np.ones((1, 3, 5, 5), "f")).graph.initializer
    ]
    assert (
        (link.W_u == u).all()
        and len(names) == 2
        and all(each.startswith("param_0_") for each in names)
    )


def test_a_variance_beyond_float16():
    with chainer.using_config("dtype", chainer.mixed16):
        norm = chainer.links.BatchNormalization(2, initial_avg_var=1e6)
    x = np.full((1, 2, 3), 2000, "e")
    assert (run_exported(norm, x) == 2).all()


def test_weights_of_links_that_the_model_does_not_hold_have_their_paths():
    inner, x = Whole(), np.ones((2, 3, 8, 8), "f")
    graph = onnx_chainer.export(chainer.Sequential(lambda x: inner(x)), x).graph
    assert {"down_W", "norm_avg_var", "up_b"} <= {each.name[6:] for each in graph.initializer}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("seed", range(24))
def test_random_models_are_right_or_refused(seed):
    assert random_models.check_exported(seed) in ("right", "refused")


def test_results_keep_their_order():
    found = session_of(lambda x: (2 * (h := x + 1), h, h, -h), x := np.ones(1, "f"))(x)
    assert found == [4, 2, 2, -2]
