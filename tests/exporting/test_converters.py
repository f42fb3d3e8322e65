"""Every converter, Chainer's or ours, on random arguments and at every opset: right, or refused."""

import functools
import itertools
import zlib

import chainer
import chainer.functions as F
import numpy as np
import onnx_chainer
import onnxruntime
import pytest
from runtime import session_of

import chainer_deconv.functions as ours

OPSETS = *range(7, 12), 13, 18
SEEDS = range(3)


class Draw:
    """Random arguments for an input of `shape`."""

    def __init__(self, seed, ndim):
        self.random = np.random.default_rng(seed)
        self.ndim = self.int(*ndim) if isinstance(ndim, tuple) else ndim
        self.shape = (self.int(1, 3), 4 * self.int(1, 2), *self.ints(5, 9, 3))[: self.ndim]

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def ints(self, low, high, count=None):
        return tuple(self.int(low, high) for _ in range(self.ndim - 2 if count is None else count))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def number(self):
        return self.pick(float, np.float32, round)(self.random.uniform(0.6, 3))

    def array(self, *shape):
        return self.random.standard_normal(shape, "f")

    def axis(self, more=0):
        return self.int(-self.ndim - more, self.ndim + more - 1)

    def axes(self):
        return self.pick(None, self.axis(), (0, -1))

    def window(self):
        """ksize, stride and pad."""
        ksize = self.ints(1, 4)
        stride = self.pick(ksize, self.ints(1, 3))
        return ksize, stride, tuple(self.int(0, k - 1) for k in ksize)

    def index(self, size):
        start, stop = self.pick(None, 0, 1, -size), self.pick(None, size - 1, -1, 99)
        forward = slice(start, stop if size > 2 else None)
        whole = self.pick(int, np.int64, np.array)(self.int(-size, size - 1))
        return self.pick(forward, forward, whole, slice(None), slice(None, None, self.pick(2, -1)))


def other(x):
    return F.sin(x * 3)


def small(x):
    return F.tanh(x) * 0.9


def positive(x):
    return x * x + 0.5


def layer(function):
    def apply(x, r):
        ksize, stride, pad = r.window()
        groups, is_up = r.pick(1, 2), "deconv" in function.__name__
        W = r.array(x.shape[1], 3, *ksize) if is_up else r.array(6, x.shape[1] // groups, *ksize)
        options = {"groups": groups, "dilate": tuple(1 + (k < 3) * r.int(0, 1) for k in ksize)}
        options |= {} if is_up else {"cover_all": r.pick(False, True)}
        return function(
            x, W, r.pick(None, r.array(3 * groups if is_up else 6)), stride, pad, **options
        )

    return apply


def unpooling(function):
    def apply(x, r):
        window, cover_all = r.window(), r.pick(False, True)
        y = function(x, *window, cover_all=cover_all)
        sizes = tuple(n + r.int(0, s - 1) for n, s in zip(y.shape[2:], window[1], strict=True))
        return function(x, *window, r.pick(None, sizes), cover_all)

    return apply


def upsampling(x, r):
    window, cover_all = r.window(), r.pick(False, True)
    y, indices = F.max_pooling_2d(F.relu(x), *window, cover_all, return_indices=True)
    y = r.pick(y, F.max_pooling_2d(other(x), *window, cover_all))
    return F.upsampling_2d(F.exp(-y * y), indices, *window, x.shape[2:], cover_all)


def our_unpooling(x, r):
    ksize, stride, pad = r.window()
    pad = r.pick(pad, "same", [(0, p) for p in pad])
    y, switches = ours.max_pooling_with_switches_nd(F.relu(x), ksize, stride, pad, r.pick(0, 1))
    return y, ours.max_unpooling_nd(y + 1, switches, x.shape[2:])


def batch_norm(function, count):
    def apply(x, r):
        kept = r.pick((1,), (1,), (x.ndim - 1,), tuple(range(1, x.ndim)))
        arrays = [abs(r.array(*[x.shape[axis] for axis in kept])) + 0.1 for _ in range(count)]
        axes = tuple(axis for axis in range(x.ndim) if axis not in kept)
        return function(x, *arrays, eps=0.1, axis=axes)

    return apply


def padding(x, r):
    widths = r.pick(r.int(0, 2), r.ints(0, 9, 2), [r.ints(0, 2, 2) for _ in x.shape])
    mode = r.pick("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    return F.pad(x, widths, mode, **({"constant_values": r.number()} if mode == "constant" else {}))


def indexing(x, r):
    indices = [r.index(size) for size in x.shape]
    indices[r.int(0, x.ndim - 1)] = r.pick(..., [0, -1, 0], np.array([[0], [0]]), slice(None))
    if r.pick(False, True):
        indices.insert(r.int(0, x.ndim), None)
    return x[tuple(indices)]


def gru(x, r):
    Ws = [[chainer.Variable(r.array(3, n)) for n in [x.shape[2]] * 3 + [3] * 3]]
    bs = [[chainer.Variable(r.array(3)) for _ in range(6)]]
    h = chainer.Variable(r.array(1, x.shape[1], 3))
    return F.n_step_gru(1, 0.0, h, Ws, bs, list(F.separate(x)))[0]


def unary(names, before=F.identity):
    functions = {name: getattr(F, name) for name in names.split()}
    return {name: (ANY, lambda x, r, f=f: f(before(x))) for name, f in functions.items()}


def each(names, ndim, apply):
    return {name: (ndim, functools.partial(apply, getattr(F, name))) for name in names.split()}


ANY, MAPS = (2, 5), (3, 5)

# By name: the input's axes, and a function of it and of a Draw.
CASES = {
    **unary("relu sigmoid hard_sigmoid tanh selu absolute arctan cos cosh exp sin sinh square"),
    **unary("arccos arcsin tan", small),
    **unary("log sqrt rsqrt", positive),
    **each("elu leaky_relu softplus", ANY, lambda f, x, r: f(x, r.number())),
    **each("softmax log_softmax normalize", ANY, lambda f, x, r: f(x, axis=r.axis())),
    **each("sum mean max min prod", ANY, lambda f, x, r: f(x, r.axes(), keepdims=r.pick(0, 1) > 0)),
    **each("argmax argmin", ANY, lambda f, x, r: f(x, r.pick(None, r.axis()))),
    **each("maximum minimum", ANY, lambda f, x, r: f(x, other(x))),
    **each("hstack vstack dstack", ANY, lambda f, x, r: f([x, other(x)])),
    **each("swapaxes moveaxis rollaxis", ANY, lambda f, x, r: f(x, r.axis(), r.axis())),
    "logsumexp": (ANY, lambda x, r: F.logsumexp(x, r.axes())),
    "clipped_relu": (ANY, lambda x, r: F.clipped_relu(x, float(r.number()))),
    "sign": (ANY, lambda x, r: F.sign(x)),
    "prelu": (MAPS, lambda x, r: F.prelu(x, r.array(*x.shape[1 : r.int(1, x.ndim)]))),
    "clip": (ANY, lambda x, r: F.clip(x, *r.pick((-0.5, 0.3), (None, 1.0), (0.0, None)))),
    "clip float64": (ANY, lambda x, r: F.cast(F.pad(F.cast(x, "d"), 1, "edge"), "f")),
    "variables": (ANY, lambda x, r: -(x + other(x)) * x / positive(x) - positive(x) ** small(x)),
    "constants": (ANY, lambda x, r: (2 - x) * r.number() + 3 / positive(x) ** 1.5 + 2**x + 1),
    "interpolate": (ANY, lambda x, r: F.linear_interpolate(small(x), x, other(x))),
    "matmul": (MAPS, lambda x, r: F.matmul(x, other(x), *r.pick((True, False), (False, True)))),
    "linear": (MAPS, lambda x, r: F.linear(x, r.array(3, x[0].size), r.pick(None, r.array(3)))),
    "embed_id": (ANY, lambda x, r: F.embed_id(F.argmax(x, 1), r.array(8, 3))),
    "select_item": (2, lambda x, r: F.select_item(x, F.argmin(other(x), 1))),
    "cross_entropy": (2, lambda x, r: F.softmax_cross_entropy(x, F.argmin(other(x), 1))),
    "gru": (3, gru),
    "copy": (ANY, lambda x, r: F.copy(F.dropout(x), -1)),
    "identity": (ANY, lambda x, r: F.identity(x, other(x))),
    "concat": (ANY, lambda x, r: F.concat([x, other(x)], r.axis())),
    "stack": (ANY, lambda x, r: F.stack([x, other(x)], r.axis(1))),
    "separate": (ANY, lambda x, r: F.separate(x, r.axis())),
    "split_axis": (ANY, lambda x, r: F.split_axis(x, r.pick(2, [1], [1, 3], [-1], [2, 4]), 1)),
    "sequence": (MAPS, lambda x, r: F.transpose_sequence(F.separate(x, 1))),
    "squeeze": (ANY, lambda x, r: F.squeeze(F.squeeze(F.expand_dims(x, a := r.axis(1)), a))),
    "transpose": (3, lambda x, r: F.transpose(x, r.pick(None, (2, 0, 1), (0, -1, -2)))),
    "reshape": (ANY, lambda x, r: x.reshape(2, -1, x.shape[0])),
    "broadcast_to": (ANY, lambda x, r: F.broadcast_to(x[:, :1], (2, *x.shape))),
    "tile": (ANY, lambda x, r: F.tile(x, r.pick(2, r.ints(1, 2, r.int(1, x.ndim + 1))))),
    "repeat": (ANY, lambda x, r: F.repeat(x, r.int(1, 7), r.pick(None, r.axis()))),
    "shuffle": (4, lambda x, r: (y := F.depth2space(x, 2), F.space2depth(y[:, :, :6, :6], 3))),
    "pad": (ANY, padding),
    "index": (MAPS, indexing),
    "resize": (
        4,
        lambda x, r: F.resize_images(
            x,
            r.pick(r.ints(1, 99), tuple(np.multiply(x.shape[2:], r.ints(1, 3)))),
            mode=r.pick("bilinear", "nearest"),
            align_corners=r.pick(False, True),
        ),
    ),
    "convolution_2d": (4, layer(F.convolution_2d)),
    "deconvolution_2d": (4, layer(F.deconvolution_2d)),
    "convolution_nd": (MAPS, layer(F.convolution_nd)),
    "deconvolution_nd": (MAPS, layer(F.deconvolution_nd)),
    "max_pooling": (MAPS, lambda x, r: F.max_pooling_nd(x, *r.window(), r.pick(False, True))),
    "average_pooling_2d": (4, lambda x, r: F.average_pooling_2d(x, *r.window())),
    "average_pooling": (MAPS, lambda x, r: F.average_pooling_nd(x, *r.window(), r.pick(0, None))),
    "roi": (4, lambda x, r: F.roi_pooling_2d(x, np.float32([[0, 2, 0, 8, 6]]), 2, 3, 0.5)),
    "unpooling_2d": (4, unpooling(F.unpooling_2d)),
    "unpooling_nd": (MAPS, unpooling(F.unpooling_nd)),
    "upsampling": (4, upsampling),
    "our unpooling": (MAPS, our_unpooling),
    "our response": (MAPS, lambda x, r: ours.response_normalization_nd(x, r.ints(1, 4), 0.5, 0.75)),
    "response": (MAPS, lambda x, r: F.local_response_normalization(x, r.int(1, 5), 2, 0.3, 0.6)),
    "batch_norm": (MAPS, batch_norm(F.batch_normalization, 2)),
    "fixed_batch_norm": (ANY, batch_norm(F.fixed_batch_normalization, 4)),
    "batch_norm link": (
        MAPS,
        lambda x, r: chainer.links.BatchNormalization(x.shape[1], initial_avg_var=2)(x),
    ),
    "layer_norm": (2, lambda x, r: F.layer_normalization(x, *r.array(2, x.shape[1]), 0.1)),
    "swish": (ANY, lambda x, r: F.swish(x, r.array(*x.shape[1 : r.int(1, x.ndim)]))),
    "flip": (MAPS, lambda x, r: F.flip(F.fliplr(F.flipud(x)), r.axis())),
    "erf": (ANY, lambda x, r: F.erf(x)),
    "cumsum": (ANY, lambda x, r: F.cumsum(x, r.pick(None, r.axis()))),
    "add": (ANY, lambda x, r: F.add(x, other(x), x)),
    "batch_matmul": ((2, 3), lambda x, r: F.batch_matmul(x, other(x), *r.pick((1, 0), (0, 1)))),
    "group_norm": (MAPS, lambda x, r: F.group_normalization(x, 2, *r.array(2, x.shape[1]), 0.1)),
}
# These may be refused. All others must export at every opset from this one.
PARTIAL = {"index"}
FIRST_OPSET = dict.fromkeys(["cosh", "sinh", "sign", "select_item", "cross_entropy"], 9)
FIRST_OPSET |= {"broadcast_to": 8, "erf": 9, "flip": 10, "cumsum": 11}


def model_of(name, seed):
    ndim, apply = CASES[name]
    seed = [seed, zlib.crc32(name.encode())]
    x, other_x = Draw(seed, ndim).array(2, *Draw(seed, ndim).shape)
    return lambda x: apply(x, Draw(seed, ndim)), x, other_x


@pytest.mark.filterwarnings(
    "ignore:Batch normalization with", "ignore:batch_matmul", "ignore:It's possible that output"
)
@pytest.mark.parametrize("name", CASES)
def test_against_onnx_runtime(name):
    compared = 0
    for opset, seed in itertools.product(OPSETS, SEEDS):
        model, example, x = model_of(name, opset * len(SEEDS) + seed)
        with chainer.using_config("train", False):
            expected = model(chainer.Variable(x))
        try:
            session = session_of(model, example, opset_version=opset)
        except (ValueError, RuntimeError):
            if name in PARTIAL or opset < FIRST_OPSET.get(name, 7):
                continue
            raise
        expected = expected if isinstance(expected, tuple) else [expected]
        for found, y in zip(session(x), expected, strict=True):
            assert (found.shape, found.dtype) == (y.shape, y.dtype), (opset, seed)
            # A window of padding alone gives the lowest number, not minus infinity.
            np.testing.assert_allclose(
                *map(np.nan_to_num, (found, y.array)), 1e-4, 1e-4, err_msg=f"{opset} {seed}"
            )
        compared += 1
    assert compared >= 3


@pytest.mark.filterwarnings("ignore:batch_matmul")
def test_every_converter_has_a_case():
    class Names(chainer.FunctionHook, set):
        def forward_preprocess(self, node, inputs):
            self.add(type(node).__name__)

    with Names() as seen:
        for name in CASES:
            model, x, _ = model_of(name, 0)
            model(chainer.Variable(x))
    # Those that need a second input are below. The rest are no nodes of Chainer's on a CPU.
    others = {
        "Gaussian",
        "Where",
        "Permutate",
        "MaxPooling2D",
        "RsqrtGPU",
        "Selu",
        "Shape",
        "sign",
        "n_step_gru",
    }
    assert set(onnx_chainer.mapping.converters) - seen == others


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x[:, np.array([True, False])], "mask"),
        (lambda x: x[0, :, [1, 2]], "arrays in a way"),
        (lambda x: F.pad(x, 1, "constant", constant_values=(1, 2)), "no counterpart"),
        (lambda x: F.where(np.ones(x.shape, bool), x, -x), "an input of the model"),
        (lambda x: F.permutate(x, np.int32([1, 0]), 1), "an input of the model"),
        (lambda x: F.upsampling_2d(x, np.zeros(x.shape, "i"), 2), "from a max pooling"),
        (
            lambda x: ours.max_pooling_with_switches_nd(x, 2, noise=np.ones(x.shape, "f"))[0],
            "values",
        ),
        (lambda x: F.gaussian(x, x, eps=np.ones(x.shape, "f")), "noise is given"),
    ],
)
def test_refusals(model, reason):
    with pytest.raises(ValueError, match=reason):
        session_of(model, np.ones((1, 2, 4, 4), "f"))


def test_conditions_and_orders_that_are_inputs():
    model = chainer.Sequential(lambda x, c, i: F.permutate(F.where(c, x, -x), i))
    x, condition, order = np.float32([1, 2, 3]), np.array([1, 0, 1], bool), np.int32([2, 0, 1])
    exported = onnx_chainer.export(model, (x, condition, order), input_names=list("xci"))
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert session.run(None, {"x": x, "c": ~condition, "i": order})[0].tolist() == [-3, -1, 2]
