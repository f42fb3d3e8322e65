"""Tiled results equal untiled ones."""

import re

import chainer
import chainer.functions as F
import chainer.link_hooks
import chainer.links as L
import numpy as np
import pytest
import random_models
from reference import assert_close

import chainer_deconv.functions as ours
import chainer_deconv.links as our_links
from chainer_deconv import frozen, tiled

pytestmark = pytest.mark.filterwarnings("ignore:tiling saves little")


def conv(c_in=2, c_out=2, ksize=3, stride=1, pad=1, ndim=2, **options):
    return L.ConvolutionND(ndim, c_in, c_out, ksize, stride, pad, initial_bias=0.3, **options)


class UNet(chainer.ChainList):
    """With `pad` 0, the original: skip connections are cropped, and few sizes fit."""

    def __init__(self, ndim, pad, depth=2, factor=2):
        super().__init__()
        self.factor = factor
        for _ in range(depth):
            self.append(conv(pad=pad, ndim=ndim))
            self.append(L.DeconvolutionND(ndim, 2, 2, factor, factor))
            self.append(conv(4, pad=pad, ndim=ndim))

    def forward(self, x, level=0):
        if level == len(self):
            return x
        down, up, mix = self[level : level + 3]
        skip = F.relu(down(x))
        h = up(self.forward(F.max_pooling_nd(skip, self.factor, cover_all=False), level + 3))
        margins = [(a - b) // 2 for a, b in zip(skip.shape[2:], h.shape[2:], strict=True)]
        crop = (slice(m, size - m) for m, size in zip(margins, skip.shape[2:], strict=True))
        return mix(F.concat([skip[(..., *crop)], h]))


def pixel_shuffle(x):
    n, c, height, width = x.shape
    return (
        x.reshape(n, c // 4, 2, 2, height, width)
        .transpose(0, 1, 4, 2, 5, 3)
        .reshape(n, -1, 2 * height, 2 * width)
    )


def with_skip(layer, join=F.add):
    return lambda x: join(x, layer(x))


def back_to_size(down, up):
    return lambda x: x + up(down(x), outsize=x.shape[2:])


def pooled_and_back(x):
    h, indexes = F.max_pooling_2d(x, 2, return_indices=True)
    return F.upsampling_2d(h, indexes, 2, outsize=x.shape[2:])


def our_decoder(x):
    with chainer.no_backprop_mode():
        h, switches = ours.max_pooling_with_switches_nd(x, 3, 2, 1)
        h = ours.response_normalization_nd(h, 4, 0.5, 0.75)
        return ours.max_unpooling_nd(h, switches, x.shape[2:])


def squeeze_and_excite(x):
    return x * F.broadcast_to(F.average_pooling_2d(x, x.shape[2:]), x.shape)


def pyramid(x):
    pooled = F.average_pooling_2d(x, (x.shape[2] // 4, x.shape[3] // 4))
    return x + F.resize_images(pooled, x.shape[2:], mode="nearest")


# Each makes layers for two channels.
LOCAL = {
    "UpConv7": lambda: [conv(pad=0), F.leaky_relu, conv(pad=0), L.Deconvolution2D(2, 3, 4, 2, 3)],
    "dilated": lambda: [L.DilatedConvolution2D(2, 2, 3, pad=4, dilate=4), with_skip(conv())],
    "down": lambda: [conv(stride=(2, 3)), F.tanh, conv(ksize=4, stride=2, cover_all=True)],
    "down 3, up 2": lambda: [
        conv(stride=3),
        our_links.Deconvolution2D(2, 2, 5, 2, [(0, 3), (1, 0)]),
    ],
    "up, then down": lambda: [
        our_links.Deconvolution2D(2, 2, 1, 3, output_padding=2),
        conv(stride=2),
    ],
    "outsize": lambda: [back_to_size(conv(stride=2), our_links.Deconvolution2D(2, 2, 3, 2, 1))],
    "same": lambda: [
        lambda x: ours.convolution_nd(x, np.ones((2, 2, 4, 5), "f"), stride=3, pad="same")
    ],
    "pooling": lambda: [
        lambda x: F.max_pooling_2d(x, 3, 2, 1),
        lambda x: F.average_pooling_2d(x, 3, 1, 1),
        lambda x: F.average_pooling_nd(x, 2, 1, 1, None),
        lambda x: F.unpooling_2d(x, 3, 2),
    ],
    "our decoder": lambda: [our_decoder, conv()],
    "switches": lambda: [conv(), pooled_and_back, conv()],
    "normalisation": lambda: [
        conv(),
        L.BatchNormalization(2, initial_avg_var=2),
        L.PReLU((2,)),
        F.dropout,
        L.Scale(1, 2, True),
        F.local_response_normalization,
        lambda x: F.normalize(x * np.float32([[[2]], [[3]]])),
        F.softmax,
    ],
    "reflection": lambda: [
        lambda x: F.pad(x, [(0, 0), (0, 0), (3, 1), (0, 4)], "reflect"),
        conv(pad=0),
    ],
    "pixel shuffle": lambda: [
        conv(c_out=8),
        pixel_shuffle,
        conv(),
        lambda x: F.space2depth(x, 2),
        lambda x: F.depth2space(x, 2),
    ],
    "resize": lambda: [
        conv(),
        lambda x: F.resize_images(x, (2 * x.shape[2], 4 * x.shape[3]), align_corners=False),
    ],
    "repeat and crop": lambda: [lambda x: F.repeat(x, 3, 2)[:, ::-1, 4:-1, 1::2], conv()],
    "axes move": lambda: [
        lambda x: F.swapaxes(x, 2, 3),
        conv(stride=(1, 2)),
        lambda x: F.moveaxis(x, 1, -1)[:, None, ..., 0],
    ],
    "across channels": lambda: [
        conv(),
        lambda x: F.stack(F.separate(x, 1), 0),
        lambda x: F.max(x, 0) - F.mean(x, 0),
    ],
    "channels picked and repeated": lambda: [
        lambda x: F.repeat(x[:, [1, 0]], (1, 2), 1),
        lambda x: F.tile(x[:, np.array([2, 0]), ...], (1, 2, 1, 1)),
        lambda x: F.hstack([x, F.vstack([x[1:], x[:1]])]),
    ],
    "rare functions": lambda: [
        F.rrelu,
        lambda x: F.squared_error(x, F.copy(x, -1) // 1) + F.absolute_error(x, F.relu(x)),
    ],
    "partly frozen": lambda: [F.tanh, frozen(conv(stride=2)), conv()],
    "spectral norm": lambda: [conv().add_hook(chainer.link_hooks.SpectralNormalization())],
    "deep": lambda: [with_skip(conv(ksize=7, pad=3), F.maximum) for _ in range(6)],
}


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape, "f")


class Watched:
    """It slices like its array, and notes the shapes that are read."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __getitem__(self, index):
        self.reads.append(self.array[index].shape)
        return self.array[index]


def check(model, x, **options):
    """Returns the shapes that were read."""
    with chainer.using_config("train", False):
        expected = model(chainer.Variable(x.copy())).array
    assert_close(tiled(model, watched := Watched(x), **options), expected)
    return watched.reads


@pytest.mark.parametrize(
    ("size", "tile"), [((61, 50), 8), ((48, 67), (13, 100)), ((40, 41), (1, 20))]
)
@pytest.mark.parametrize("name", LOCAL)
def test_models(name, size, tile):
    np.random.seed(0)
    shapes = check(chainer.Sequential(*LOCAL[name]()), sample(2, 2, *size), tile=tile)
    assert len(shapes) > 1 and shapes[-1][2] < size[0]


@pytest.mark.parametrize(
    ("model", "size", "tile"),
    [
        (UNet(1, 1, depth=3, factor=5), (5000,), 700),
        (UNet(1, 0, depth=4), (1086,), 100),
        (UNet(2, 1, depth=4), (256, 208), 50),
        (UNet(2, 0), (110, 90), 30),
        (chainer.Sequential(conv(c_out=8, ksize=8, stride=8, pad=0), pixel_shuffle), (96, 80), 24),
        (UNet(3, 1), (48, 40, 44), 16),
    ],
)
def test_models_with_a_neck(model, size, tile):
    assert max(shape[2] for shape in check(model, sample(1, 2, *size), tile=tile)[-4:]) < size[0]


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(seed):
    random, model = np.random.default_rng(seed), chainer.Sequential()
    for _ in range(random.integers(1, 6)):
        ksize, stride, dilate, before, after = (
            int(n) for n in random.integers([1, 1, 1, 0, 0], [6, 4, 3, 5, 5])
        )
        function = [ours.convolution_nd, ours.deconvolution_nd][random.integers(2)]
        W, b = random.standard_normal((2, 2, ksize), "f"), random.standard_normal(2, "f")
        options = {"stride": stride, "pad": [(before, after)], "dilate": dilate}
        model.append(lambda x, f=function, W=W, b=b, options=options: f(x, W, b, **options))
    check(model, sample(1, 2, int(random.integers(1500, 2000))), tile=int(random.integers(20, 300)))


def test_the_overlap_is_no_more_than_needed():
    model = chainer.Sequential(conv(), conv(pad=0))
    assert check(model, sample(1, 2, 200, 200), tile=50)[-6] == (1, 2, 54, 54)


def test_reflection_adds_no_overlap():
    def mirror(x):
        return F.pad(x, [(0, 0), (0, 0), (5, 5)], "reflect")

    model = chainer.Sequential(mirror, conv(ksize=11, pad=0, ndim=1)).repeat(3)
    assert check(model, sample(1, 2, 500), tile=50)[-3] == (1, 2, 50 + 2 * 15)
    check(model, sample(1, 2, 101), tile=1)


@pytest.mark.parametrize("halo", [None, 8])
@pytest.mark.parametrize(("multiple", "mode"), [(32, "reflect"), (12, "constant")])
@pytest.mark.parametrize("size", [(150, 201), (192, 192)])
def test_a_model_that_pads_to_a_multiple(size, multiple, mode, halo):
    inner = UNet(2, 1, depth=1)

    def model(x):
        pads = [(0, -size % multiple * (axis > 1)) for axis, size in enumerate(x.shape)]
        padded = F.pad(x, pads, mode) if np.any(pads) else x
        return inner(padded)[:, :, : x.shape[2], : x.shape[3]]

    assert max(check(model, sample(1, 2, *size), tile=32, halo=halo)[-1]) < 100


BY_SIZE = [
    pyramid,
    lambda x: F.max_pooling_2d(x, 2) if x.shape[2] * x.shape[3] > 30000 else x * 2,
    lambda x: F.swapaxes(x, 2, 3) if x.shape[2] > x.shape[3] else x * 2,
    lambda x: F.pad(x, 1, "reflect" if x.shape[2] > 200 else "constant"),
    lambda x: F.pad(x, 1, "constant", constant_values=x.shape[3]),
    lambda x: F.resize_images(x, (2 * x.shape[2], 2 * x.shape[3])),
    lambda x: x + np.arange(x.shape[3], dtype="f"),
    lambda x: x[..., ::-1],
    lambda x: x[:, :, :100, :90],
    lambda x: x / x.shape[2],
]


@pytest.mark.parametrize("halo", [None, 4])
@pytest.mark.parametrize("model", BY_SIZE)
def test_models_that_depend_on_the_size(model, halo):
    assert len(check(model, sample(1, 2, 240, 192), tile=64, halo=halo)) > 1


def two_levels(x):
    return squeeze_and_excite(F.relu(squeeze_and_excite(x + 1) - x))


@pytest.mark.parametrize("halo", [None, 4])
@pytest.mark.parametrize(
    ("model", "passes"),
    [
        (lambda x: F.average_pooling_2d(x + 1, x.shape[2:]), 2),
        (squeeze_and_excite, 2),
        (lambda x: x - F.mean(x, (2, 3), keepdims=True) / F.max(x), 2),
        (L.GroupNormalization(1, 2), 2),
        (lambda x: x + F.resize_images(F.average_pooling_2d(x, x.shape[2:]), x.shape[2:]), 2),
        (two_levels, 3),
    ],
)
def test_sums_over_the_whole_input_are_exact(model, passes, halo, capsys):
    reads = check(model, sample(2, 2, 64, 50), tile=16, halo=halo, progress=True)
    assert max(max(each[2:]) for each in reads) == 16
    assert f"pass {passes} of {passes}" in capsys.readouterr().err


def test_a_large_mean_costs_a_variance_no_digits():
    x, norm = sample(1, 2, 64, 64) + np.float32(1000), L.GroupNormalization(2, 2)
    wide = x.astype("d")
    expected = (wide - wide.mean((2, 3), keepdims=True)) / wide.std((2, 3), keepdims=True)
    assert_close(tiled(norm, x, 16), expected, 1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
def test_random_models_are_right_or_refused(seed):
    assert random_models.check_tiled(seed) in ("right", "refused")


def edits(x):
    h = x * 1
    h.array[:, :, :4] = 0
    return h


def rebinds(x):
    h = x * 1
    h.array = h.array / h.array.std()
    return h


def branches(x):
    h = x * 1
    return h / 255 if h.array.max() > 1.5 else h


def test_a_model_that_takes_only_small_inputs():
    def model(x):
        if max(x.shape) > 100:
            raise MemoryError
        return x * 2

    assert (tiled(model, x := sample(1, 1, 500), tile=50) == 2 * x).all()


@pytest.mark.parametrize("model", [edits, rebinds, branches])
def test_a_refusal_names_the_line(model):
    with pytest.raises(ValueError, match=rf"test_tiling.py:{model.__code__.co_firstlineno + 2}"):
        tiled(model, sample(1, 1, 96, 96), tile=32)


def test_says_when_it_saves_nothing():
    with pytest.warns(RuntimeWarning, match="saves little or nothing") as caught:
        shapes = check(conv(ksize=101, pad=50, ndim=1), sample(1, 2, 100), tile=10)
    assert caught[0].filename == __file__ and shapes[-1] == (1, 2, 100)


@pytest.mark.parametrize("hold", [tuple, list, lambda ys: dict(zip("abc", ys, strict=True))])
def test_several_results(hold):
    up, down, x = (
        L.Deconvolution2D(2, 1, 4, 2, 1),
        conv(ksize=9, stride=3, pad=0),
        sample(2, 2, 50, 61),
    )

    def model(x):
        return hold([up(x), F.swapaxes(down(x), 2, 3), F.argmax(x, 1)])

    found = tiled(model, x, tile=7)
    assert type(found) is type(model(x))
    out = hold([np.empty_like(y) for y in (found.values() if isinstance(found, dict) else found)])
    assert tiled(model, x, 16, out) is out
    for key in "abc" if isinstance(found, dict) else range(3):
        assert_close(found[key], model(x)[key].array, 1e-5)
        assert_close(out[key], model(x)[key].array, 1e-5)
    with pytest.raises(ValueError, match="an array for each"):
        tiled(model, x, 16, x.copy())


@pytest.mark.parametrize(("tile", "halo"), [(16, 12), (40, 12), (8, 30)])
def test_blending_is_exact_for_a_local_model(tile, halo):
    check(UNet(2, 1), sample(1, 2, 124, 148), tile=tile, halo=halo, approximate=True)


@pytest.mark.parametrize("layer", [squeeze_and_excite, pyramid, L.GroupNormalization(1, 2)])
def test_blending_leaves_no_seams(layer):
    model = chainer.Sequential(layer, lambda x: F.unpooling_2d(x, 2, cover_all=False))
    x = np.broadcast_to(np.linspace(2, 3, 160, dtype="f"), (1, 2, 96, 160)).copy()
    y = tiled(model, x, 32, np.full((1, 2, 192, 320), np.nan, "f"), halo=8, approximate=True)
    left, right = (model(x[..., :48, start : start + 64]).array for start in (16, 48))
    # The first seam's two tiles each give half.
    assert_close(y[..., :8, 127], (16.5 * left[..., :8, 95] + 15.5 * right[..., :8, 31]) / 32)
    assert np.isfinite(y).all()


class Blur(chainer.FunctionNode):
    def forward(self, inputs):
        padded = np.pad(inputs[0], [(0, 0), (0, 0), (2, 2)])
        return (np.repeat(padded[..., :-4] + padded[..., 4:], 2, 2),)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: Blur().apply((x,))[0],
        lambda x: chainer.Variable(Blur().forward([x.array])[0]),
        lambda x: x + x.array**2,
    ],
)
def test_halo_vouches_for_the_unknown(model):
    with pytest.raises(ValueError, match="give halo="):
        tiled(model, sample(1, 1, 99), tile=10)
    check(model, sample(1, 1, 99), tile=10, halo=2)


def test_halo_vouches_for_indices_along_a_tiled_axis():
    model, x = lambda x: x[:, :, np.arange(2 * x.shape[2]) // 2], sample(1, 1, 99)
    with pytest.raises(ValueError, match="give halo="):
        tiled(model, x, tile=10)
    check(model, x, tile=10, halo=1)


def test_a_frozen_model_is_tiled_with_its_kept_weights():
    net, x = frozen(model := conv()), sample(1, 2, 40, 30)
    wanted = net(x)
    model.W.array[...] = 0
    assert_close(tiled(net, watched := Watched(x), tile=8), wanted)
    assert max(shape[2] for shape in watched.reads) == 10


def test_halo_overrides():
    model, x = conv(ndim=1), sample(1, 2, 100)
    assert check(model, x, tile=20, halo=7)[-2] == (1, 2, 22)
    assert abs(tiled(model, x, tile=20, halo=0) - model(x).array).max() > 0.01


@pytest.mark.parametrize("halo", [None, 4])
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: F.linear(x, np.ones((2, x[0].size), "f")), "Reshape: it flattens"),
        (lambda x: F.softmax(x, 3), "Softmax: .*whole tiled axis"),
        (lambda x: F.pad(x, 1, "wrap"), "mode='wrap'"),
        (lambda x: (x, 1), "gives a int"),
        (lambda x: x - x.array.mean((2, 3), keepdims=True), "values"),
        (lambda x: x * F.broadcast_to(x.array.max(keepdims=True), x.shape), "values"),
        (lambda x: x + np.float32(np.random.rand()), "from call to call"),
        (lambda x: F.gaussian(x, x), "different numbers"),
    ],
)
def test_refusals(model, reason, halo):
    with pytest.raises(ValueError, match=reason):
        tiled(model, sample(1, 2, 64, 64), tile=16, halo=halo)


def test_an_axis_that_is_not_cut_may_be_global():
    check(lambda x: F.softmax(x, 3), sample(1, 2, 64, 9), tile=16)


def test_a_broken_model_raises_its_own_error():
    with pytest.raises(chainer.utils.type_check.InvalidType):
        tiled(L.Convolution2D(3, 3, 3), sample(1, 2, 64, 64), tile=16)


def test_bad_arguments():
    x, model = sample(1, 2, 40, 40), conv()
    for options, message in [
        ({"x": x[0, 0]}, r"x has shape \(40, 40\)"),
        ({"x": x.tolist()}, "x is a list"),
        ({"tile": 0}, "tile=0"),
        ({"halo": (1, 2, 3)}, "halo="),
        ({"out": x[..., 1:].copy()}, r"out is \(1, 2, 40, 39\) float32: .*\(1, 2, 40, 40\)"),
        ({"out": x.astype("u1")}, "uint8"),
        ({"out": np.broadcast_to(x.copy(), x.shape)}, "read-only"),
        ({"out": x}, "shares memory"),
        ({"approximate": True}, "needs halo="),
    ]:
        with pytest.raises(ValueError, match=message):
            tiled(model, **{"x": x, "tile": 16} | options)
    assert (x == sample(1, 2, 40, 40)).all()


def test_model_on_a_device_with_data_on_the_host(backend, capsys):
    model, x = our_links.Deconvolution2D(2, 2, 4, 2, 1), sample(1, 2, 48, 48)
    with chainer.using_config("train", False):
        model.to_device(backend.chainer_device)
        expected = model(*backend.send(x)).array
    result = tiled(model, chainer.Variable(x), tile=16, progress=True)
    assert type(result) is np.ndarray
    assert_close(expected, result)
    assert_close(tiled(model, *backend.send(x), tile=16), result)
    assert re.search(r"100%.*px/s", capsys.readouterr().err)
