"""Seeded models, some of which depend on sizes, on values or on sums over the whole input.

python tests/support/random_models.py 5000
"""

import collections
import sys
import warnings

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from reference import assert_close

import chainer_deconv
import chainer_deconv.functions as ours

CHANNELS = 4


class Maker:
    """Each method makes a layer that keeps the channels."""

    def __init__(self, random, ndim, send):
        self.random, self.ndim, self.links, self.send = random, ndim, [], send

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def ints(self, low, high):
        return tuple(self.random.integers(low, high + 1, self.ndim).tolist())

    def numbers(self, *shape, low=-0.5):
        return self.random.uniform(low, low + 1, shape).astype("f")

    def link(self, link):
        for parameter in link.params():
            parameter.array[...] = self.numbers(*parameter.shape)
        self.links.append(link)
        return link

    def pads(self, high):
        return [(0, 0), (0, 0), *zip(self.ints(0, high), self.ints(0, high), strict=True)]

    def same(self, channels=CHANNELS):
        dilate = self.pick(1, 1, 2, 3)
        return self.link(
            L.ConvolutionND(self.ndim, CHANNELS, channels, 3, 1, dilate, dilate=dilate)
        )

    # Local

    def convolution(self):
        kernel, stride, pad = self.ints(1, 4), self.ints(1, 2), self.ints(0, 2)
        options = {"cover_all": self.pick(False, False, True), "groups": self.pick(1, 1, 2, 4)}
        return self.link(
            L.ConvolutionND(self.ndim, CHANNELS, CHANNELS, kernel, stride, pad, **options)
        )

    def deconvolution(self):
        link = L.DeconvolutionND(
            self.ndim,
            CHANNELS,
            CHANNELS,
            self.ints(1, 5),
            self.ints(1, 3),
            self.ints(0, 2),
            groups=self.pick(1, 2),
        )
        return self.link(link)

    def uneven(self):
        function, W = (
            self.pick(ours.convolution_nd, ours.deconvolution_nd),
            self.send(self.numbers(CHANNELS, CHANNELS, *self.ints(1, 3))),
        )
        options = {"stride": self.ints(1, 3), "pad": self.pads(4)[2:], "dilate": self.ints(1, 2)}
        return lambda h: function(h, W, **options)

    def activation(self):
        slope = self.send(self.numbers(CHANNELS))
        return self.pick(
            F.relu,
            F.leaky_relu,
            F.elu,
            F.tanh,
            F.sigmoid,
            F.softplus,
            F.softmax,
            F.sin,
            abs,
            F.dropout,
            lambda h: F.leaky_relu(h, -0.5),
            lambda h: F.clip(h, -0.3, 0.4),
            lambda h: 2 - h / 3,
            lambda h: F.prelu(h, slope),
            lambda h: F.swish(h, slope),
            lambda h: F.erf(h),
            lambda h: F.cast(F.cast(h, "d") ** 2, "f"),
            lambda h: F.cumsum(h, 1),
        )

    def batch_norm(self):
        statistics = {
            "initial_avg_mean": self.numbers(CHANNELS),
            "initial_avg_var": self.numbers(CHANNELS, low=0.5),
        }
        layer, norm = (
            self.pick(self.same, self.deconvolution, self.activation)(),
            self.link(L.BatchNormalization(CHANNELS, **statistics)),
        )
        return self.pick(lambda h: F.relu(norm(layer(h))), lambda h: norm(y := layer(h)) + y)

    def pad(self):
        widths, mode = (
            self.pads(3),
            self.pick("constant", "constant", "edge", "reflect", "symmetric"),
        )
        options = self.pick({}, {"constant_values": 0.5}) if mode == "constant" else {}
        return lambda h: F.pad(h, widths, mode, **options)

    def crop(self):
        index = [
            slice(a, -b or None, step)
            for a, b, step in zip(self.ints(0, 3), self.ints(0, 3), self.ints(1, 2), strict=True)
        ]
        return lambda h: h[(slice(None), slice(None, None, -1), *index)]

    def pooling(self):
        kernel, stride, pad = self.ints(2, 3), self.ints(1, 2), self.ints(0, 1)
        function = self.pick(F.max_pooling_nd, F.average_pooling_nd, F.unpooling_nd)
        options = self.pick({}, {"pad_value": None}) if function is F.average_pooling_nd else {}
        return lambda h: function(h, kernel, stride, pad, **options)

    def enlarged(self):
        factors = self.ints(1, 3)
        layer = self.link(
            L.ConvolutionND(
                self.ndim,
                CHANNELS,
                CHANNELS,
                self.pick(1, self.ints(1, 4)),
                1,
                self.pick(0, self.ints(0, 2)),
            )
        )
        return lambda h: layer(F.unpooling_nd(h, factors, cover_all=False))

    def skip(self):
        layer, mix = self.same(), self.link(L.ConvolutionND(self.ndim, 3 * CHANNELS, CHANNELS, 1))
        return self.pick(
            lambda h: h + layer(F.leaky_relu(h)),
            lambda h: mix(F.concat([F.tanh(h), y := layer(h), F.relu(y)])),
        )

    def gate(self):
        layer = self.same(2 * CHANNELS)
        return lambda h: (lambda a, b: F.tanh(a) * F.sigmoid(b))(*F.split_axis(layer(h), 2, 1))

    def shuffle(self):
        if self.ndim == 2:
            return self.pick(
                lambda h: F.depth2space(F.concat([h, -h, h * h, h]), 2), lambda h: F.repeat(h, 3, 3)
            )
        return lambda h: F.reshape(F.stack([h, h * h], -1), (*h.shape[:-1], -1))

    def resize(self):
        mode, factors = self.pick("nearest", "bilinear"), self.ints(1, 3)
        if self.ndim != 2:
            return lambda h: F.concat([h.xp.zeros((*h.shape[:-1], 2), "f"), h], -1)
        return lambda h: F.resize_images(
            h, (factors[0] * h.shape[2], factors[1] * h.shape[3]), mode=mode, align_corners=False
        )

    # These depend on sizes, or on the whole input.

    def by_size(self):
        layer, limit, multiple = self.same(), self.pick(20, 40, 70), self.pick(4, 6, 16)

        def to_a_multiple(h):
            padded = F.pad(h, [(0, 0), (0, 0), *[(0, -n % multiple) for n in h.shape[2:]]], "edge")
            return layer(padded)[(..., *map(slice, h.shape[2:]))]

        return self.pick(
            to_a_multiple,
            lambda h: F.max_pooling_nd(h, 2) if h.shape[2] > limit else layer(h),
            lambda h: h / h.shape[-1],
            lambda h: h[:, :, h.shape[2] // 3 :],
            lambda h: F.flip(h, -1) + h,
            lambda h: h + self.send(np.linspace(0, 1, h.shape[-1], dtype="f")),
        )

    def of_images(self):
        mode, aligns = self.pick("nearest", "bilinear"), self.pick(False, True)

        def pyramid(h):
            pooled = F.average_pooling_2d(h, (h.shape[2] // 3, h.shape[3] // 4))
            return h + F.resize_images(pooled, h.shape[2:], mode=mode)

        def resize(h):
            return F.resize_images(
                h, (h.shape[2] * 2 // 3 + 1, h.shape[3] + 7), mode=mode, align_corners=aligns
            )

        def segnet(h):
            # Rounding must not decide which of two is the larger.
            y, taps = F.max_pooling_2d(
                F.sigmoid(h) * 1e-3 + self.send(ramp(h)), 2, return_indices=True
            )
            return F.upsampling_2d(y, taps, 2, outsize=h.shape[2:])

        def ramp(h):
            waves = np.cos(np.arange(h.shape[2] * h.shape[3], dtype="f") % 5).reshape(h.shape[2:])
            return waves + np.arange(h.shape[2], dtype="f")[:, None] % 2 / 9

        swap = lambda h: F.swapaxes(h, 2, 3) if h.shape[2] > h.shape[3] else h  # noqa: E731
        return self.pick(pyramid, resize, segnet, swap) if self.ndim == 2 else self.by_size()

    def by_sums(self):
        linear, norm = (
            self.link(L.Linear(CHANNELS, CHANNELS)),
            self.link(L.GroupNormalization(self.pick(1, 2, 4), CHANNELS, eps=0.01)),
        )
        axes, column = tuple(range(2, 2 + self.ndim)), (-1, CHANNELS, *[1] * self.ndim)
        one = self.send(np.ones(CHANNELS, "f"))
        return self.pick(
            norm,
            norm,
            lambda h: h - F.mean(h, axes[-1], keepdims=True),
            lambda h: h / (1 + F.max(abs(h))),
            lambda h: (
                h
                * F.broadcast_to(
                    F.sigmoid(linear(F.average_pooling_nd(h, h.shape[2:]))).reshape(column), h.shape
                )
            ),
            lambda h: F.batch_normalization(h, one, one, eps=0.01),
            lambda h: F.softmax(h, h.ndim - 1),
            lambda h: h - F.mean(h.reshape(*h.shape[:2], -1), 2).reshape(column),
        )

    def by_values(self):
        def edit(h):
            h = h * 1
            h.array[..., :2] = 0
            return h

        def rebind(h):
            h = h * 1
            h.array = h.array / (1 + h.array.std())
            return h

        return self.pick(
            edit,
            rebind,
            lambda h: h / 2 if h.array.max() > 1.5 else h,
            lambda h: h - np.asarray(h.array).mean(),
        )


LOCAL = [
    "convolution",
    "deconvolution",
    "uneven",
    "activation",
    "activation",
    "batch_norm",
    "pad",
    "pad",
    "crop",
    "pooling",
    "enlarged",
    "skip",
    "gate",
    "shuffle",
    "resize",
]
OTHERS = [
    "by_size",
    "by_size",
    "of_images",
    "of_images",
    "by_sums",
    "by_sums",
    "by_sums",
    "by_values",
]


class Model(chainer.ChainList):
    def __init__(self, seed, kinds, device=None):
        random = np.random.default_rng(seed)
        maker = Maker(random, int(random.integers(1, 3)), device.send if device else np.asarray)
        self.kinds = [kinds[i] for i in random.integers(len(kinds), size=random.integers(1, 7))]
        layers = [getattr(maker, kind)() for kind in self.kinds]
        super().__init__(*maker.links)
        self.to_device(device or "@numpy")
        self.layers, self.ndim, self.second = (
            layers,
            maker.ndim,
            int(random.integers(3 * len(layers))),
        )

    def forward(self, x):
        values = [x]
        for layer in self.layers:
            values.append(layer(values[-1]))
        return (
            values[-1],
            *values[self.second + 1 : self.second + 2][: self.second + 2 < len(values)],
        )


def expected(model, x):
    with chainer.using_config("train", False), chainer.no_backprop_mode():
        return [each.array for each in model(chainer.Variable(x))]


def draw(seed, kinds=(*LOCAL, *LOCAL, *OTHERS), device="@numpy"):
    """A model, an input that it takes, and its results."""
    for attempt in range(100):
        model, random = Model([seed, attempt], kinds), np.random.default_rng([seed, attempt])
        sizes = random.integers(12, 150 if model.ndim == 1 else 44, model.ndim)
        x = random.standard_normal((random.integers(1, 3), CHANNELS, *sizes), "f")
        try:
            results = expected(model, x)
        except Exception:  # Its layers leave nothing of this input.
            continue
        if all(0 < each.size < 400_000 and np.isfinite(each).all() for each in results):
            model = Model([seed, attempt], kinds, chainer.get_device(device))
            return model, x, results


def agree(found, wanted):
    for result, y in zip(found, wanted, strict=True):
        assert result.dtype == y.dtype
        result = chainer.backends.cuda.to_cpu(result)
        assert_close(np.append(result, 0.01).astype("f"), np.append(y, 0.01), 2e-4)
        assert result.shape == y.shape


def outcome(model, run, is_refusable):
    try:
        run()
    except ValueError as error:
        if not (is_refusable and "the model cannot be" in str(error)):
            raise
        return "refused"
    return "right"


def check_frozen(seed, device="@numpy"):
    model, x, wanted = draw(seed, device=device)
    net = chainer_deconv.frozen(model)

    def run():
        for _ in range(3):  # step by step, and then as a plan
            agree(net(model.device.send(x)), wanted)

    return outcome(model, run, "by_values" in model.kinds)


def check_tiled(seed):
    model, x, wanted = draw(seed)
    tile = np.random.default_rng(seed).integers(5, 30, model.ndim).tolist()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tiling saves little")
        return outcome(
            model,
            lambda: agree(chainer_deconv.tiled(model, x, tile), wanted),
            {"by_values", "by_sums"} & {*model.kinds},
        )


def check_streamed(seed, device="@numpy"):
    model, x, wanted = draw(seed, LOCAL if seed % 4 else (*LOCAL, *OTHERS), device)
    random, stream = np.random.default_rng(seed), chainer_deconv.streamed(model)

    def run():
        for most in 3, 25:
            edges = np.cumsum(random.integers(most, size=x.shape[-1]))
            chunks = np.split(x, edges[edges <= x.shape[-1]], -1)
            found = [*[stream(model.device.send(each)) for each in chunks], stream.finish()]
            agree(
                [
                    np.concatenate(chainer.backends.cuda.to_cpu(each), -1)
                    for each in zip(*found, strict=True)
                ],
                wanted,
            )

    return outcome(model, run, {*OTHERS} & {*model.kinds})


def check_exported(seed):
    """Every other one has a free last size."""
    from runtime import session_of

    model, x, wanted = draw(seed)
    free = (*x.shape[:-1], "size") if seed % 2 else None

    def run():
        session = session_of(model, x, input_shapes=free)
        agree(session(x), wanted)
        for more in (1, 6, 45) * bool(free):
            other = np.concatenate([x, np.resize(-x, (*x.shape[:-1], more))], -1)
            results = expected(model, other)
            if all(np.isfinite(each).all() for each in results):
                agree(session(other), results)

    return outcome(model, run, is_refusable=True)


CHECKS = {
    "frozen": check_frozen,
    "exported": check_exported,
    "tiled": check_tiled,
    "streamed": check_streamed,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or CHECKS:
        counts = collections.Counter()
        for seed in range(int(sys.argv[1])):
            try:
                counts[CHECKS[name](seed)] += 1
            except Exception as error:
                counts["wrong"] += 1
                print(name, seed, repr(error)[:150], flush=True)
        print(name, dict(counts), flush=True)
