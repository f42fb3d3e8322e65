"""With ``input_shapes``, an export is right at other sizes, or refused."""

import chainer
import chainer.functions as F
import numpy as np
import pytest
from reference import assert_close
from runtime import session_of

import chainer_deconv.functions as ours

FREE = "n", 2, "h", "w"
W = np.random.default_rng(0).standard_normal((2, 2, 3, 3), "f")


def down(x):
    return F.convolution_2d(x, W, stride=2, pad=1)


def padded_to_a_multiple(x):
    padded = F.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % 8), (0, -x.shape[3] % 8)], "edge")
    return F.unpooling_2d(F.max_pooling_2d(padded, 8), 8, cover_all=False)[
        ..., : x.shape[2], : x.shape[3]
    ]


def segnet(x):
    y, indices = F.max_pooling_2d(x, 2, return_indices=True)
    return F.upsampling_2d(y, indices, 2, outsize=x.shape[2:])


def our_decoder(x):
    return ours.max_unpooling_nd(*ours.max_pooling_with_switches_nd(x, 3, 2, 1), x.shape[2:])


# With the first opset that can follow the sizes.
FOLLOWING = {
    "same": (7, lambda x: ours.convolution_nd(x, W, stride=2, pad="same")),
    "same, 1x1": (7, lambda x: ours.convolution_nd(x, W[..., :1, :1], stride=2, pad="same")),
    "same, up": (7, lambda x: ours.deconvolution_nd(x, W, stride=2, pad="same")),
    "cover_all": (7, lambda x: F.unpooling_2d(F.max_pooling_2d(x, 3, 2), 2)),
    "margins": (7, lambda x: x[:, :, 1:-1, 2:]),
    "nearest": (7, lambda x: F.resize_images(x, (2 * x.shape[2], 2 * x.shape[3]), mode="nearest")),
    "reshape": (7, lambda x: x.reshape(len(x), 1, 2 * x.shape[2], -1) / x.shape[2]),
    "group norm": (7, lambda x: F.group_normalization(x, 1, W[0, :, 0, 0], W[1, :, 0, 0])),
    "broadcast": (8, lambda x: F.broadcast_to(F.mean(x, (2, 3), keepdims=True), x.shape)),
    "crop": (
        10,
        lambda x: F.deconvolution_2d(down(x), W, stride=2)[..., : x.shape[2], 1 : x.shape[3] + 1],
    ),
    "half": (10, lambda x: x[:, :, x.shape[2] // 2 :]),
    "outsize": (10, lambda x: F.deconvolution_2d(down(x), W, None, 2, 1, x.shape[2:])),
    "our outsize": (10, lambda x: ours.deconvolution_nd(down(x), W, None, 2, 1, x.shape[2:])),
    "unpooling": (10, lambda x: F.unpooling_2d(down(x), 2, outsize=x.shape[2:])),
    "segnet": (10, segnet),
    "our decoder": (10, our_decoder),
    "resize back": (11, lambda x: F.resize_images(down(x), x.shape[2:])),
    "resize, fixed": (11, lambda x: F.resize_images(x, (5, 9), align_corners=False)),
    "nearest back": (11, lambda x: F.resize_images(down(x), x.shape[2:], mode="nearest")),
    "global": (
        7,
        lambda x: F.max_pooling_2d(x, x.shape[2:]) + F.average_pooling_nd(x, x.shape[2:]),
    ),
    "flat": (7, lambda x: x.reshape(len(x), 2, x.shape[2] * x.shape[3])),
    "multiple": (11, padded_to_a_multiple),
}


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f")


@pytest.mark.parametrize("opset", [7, 10, 11])
@pytest.mark.parametrize("name", FOLLOWING)
def test_follows_or_refuses(name, opset):
    first, model = FOLLOWING[name]
    if opset < first:
        with pytest.raises((ValueError, RuntimeError), match="opset"):
            session_of(model, sample(1, 2, 4, 4), input_shapes=FREE, opset_version=opset)
        return
    session = session_of(model, sample(1, 2, 4, 4), input_shapes=FREE, opset_version=opset)
    for x in sample(1, 2, 7, 5), sample(3, 2, 40, 33), sample(2, 2, 4, 16):
        assert_close(session(x)[0], model(chainer.Variable(x)).array)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.relu(x) if x.shape[2] > 4000 else F.tanh(x),
        lambda x: x + 2 * (x.shape[3] == 211),
        lambda x: x + np.arange(x.shape[3], dtype="f"),
        lambda x: x * chainer.Variable(np.full(1, x.shape[3], "f")),
        lambda x: x * x.shape[2] ** 0.5,
        lambda x: F.relu(x) if x.shape[2] > 20 else F.tanh(x),
        lambda x: F.relu(x + 1) if x.shape[2] % 2 else x + 1,
        lambda x: F.resize_images(x, (min(x.shape[2], 32), 4)),
        lambda x: ours.convolution_nd(x, W, stride=2, pad="same", dilate=2),
    ],
)
def test_refusals(model):
    with pytest.raises(ValueError, match="cannot be exported with these input_shapes"):
        session_of(model, sample(1, 2, 8, 8), input_shapes=FREE)
    session = session_of(model, sample(1, 2, 8, 8), input_shapes=("n", 2, 8, 8))
    assert_close(session(sample(3, 2, 8, 8))[0], model(chainer.Variable(sample(3, 2, 8, 8))).array)


def test_a_model_that_takes_only_some_sizes():
    def model(x):
        h = x + F.unpooling_2d(F.average_pooling_2d(x, 16), 16, cover_all=False)
        return F.resize_images(h, (x.shape[2] // 2, 3 * x.shape[3]))

    session, x = session_of(model, sample(1, 2, 32, 32), input_shapes=FREE), sample(2, 2, 16, 112)
    assert_close(session(x)[0], model(x).array)


def unet(x, depth=3):
    if not depth:
        return x
    h = F.deconvolution_2d(
        unet(F.max_pooling_2d(x, 2, cover_all=False), depth - 1), W[..., :2, :2], stride=2
    )
    lacks = np.subtract(x.shape, h.shape)
    return x + F.pad(h, [(each // 2, each - each // 2) for each in lacks], "constant")


def adain(x):
    flat, ones = x.reshape(1, -1, *x.shape[2:]), np.ones(len(x) * 2, "f")
    return F.batch_normalization(flat, ones, 0 * ones).reshape(x.shape)


@pytest.mark.filterwarnings("ignore:A batch with no more")
@pytest.mark.parametrize(
    ("model", "height"),
    [
        (lambda x: F.resize_images(x, (x.shape[2] // 16 + 1, 16)), 64),
        (lambda x: F.pad(x, [(0, 0), (0, 0), (0, 32 - x.shape[2] % 32), (0, 0)], "edge"), 97),
        (unet, 64),
        (adain, 16),
    ],
)
def test_rules_hold_at_every_size(model, height):
    session = session_of(model, sample(2, 2, height, 16), input_shapes=FREE)
    for size in range(8, 105):
        x = sample(1 + size % 3, 2, size, 8 + size % 11)
        assert_close(session(x)[0], model(chainer.Variable(x)).array, 1e-4)
