"""Stock Chainer's functions, links, distributions and optimizers, each on a small input.

A case takes a `Draw`, which gives the same numbers for every dtype and device.
"""

import chainer
import chainer.distributions as D
import chainer.functions as F
import chainer.link_hooks
import chainer.links as L
import numpy as np
from chainer import optimizer_hooks, optimizers

f64 = np.float64  # As an option, it must not change the type of the result.


class Draw:
    def __init__(self, dtype, device):
        self.dtype, self.device = np.dtype(dtype), chainer.get_device(device)
        self.random, self.variables = np.random.default_rng(0), []

    def array(self, *shape, low=-1, high=1):
        """Distinct values, exact in float16, and away from 0 and the ends."""
        size = int(np.prod(shape))
        shares = (2 * self.random.permutation(size + size % 2)[:size] + 1) / (2 * (size + size % 2))
        return self.send((low + (high - low) * shares).reshape(shape).astype("e"))

    def __call__(self, *shape, **limits):
        self.variables.append(chainer.Variable(self.array(*shape, **limits)))
        return self.variables[-1]

    def positive(self, *shape):
        return self(*shape, low=0.5, high=2)

    def share(self, *shape):
        return self(*shape, low=0.1, high=0.9)

    def labels(self, count, *shape):
        return self.send(self.random.integers(count, size=shape), "i")

    def send(self, values, dtype=None):
        return self.device.send(np.array(values, dtype or self.dtype))

    def matrix(self, *batch):
        """Symmetric, and far from singular."""
        x = self(*batch, 3, 3)
        return (x + F.swapaxes(x, -1, -2)) / 4 + 2 * self.send(np.eye(3))

    def link(self, link):
        link.to_device(self.device)
        for _, parameter in sorted(link.namedparams()):
            parameter.array = self.array(*parameter.shape) / 2
            parameter.cleargrad()
            self.variables.append(parameter)
        return link


def run(case, dtype, device="@numpy"):
    """The outputs and the gradients, as NumPy arrays."""
    draw = Draw(dtype, device)
    with chainer.using_config("dtype", draw.dtype), chainer.using_device(draw.device):
        outputs = _flat(case(draw))
        ends = [y for y in outputs if isinstance(y, chainer.Variable) and y.dtype.kind == "f"]
        ends = [y for y in ends if y.creator is not None]
        found = [getattr(y, "array", y) for y in outputs]
        if ends:
            sum(F.sum(y * draw.array(*y.shape)) for y in ends).backward()
            found += [each.grad for each in draw.variables if each.grad is not None]
    return [np.asarray(chainer.cuda.to_cpu(each)) for each in found]


def _flat(result):
    is_nested = isinstance(result, list | tuple)
    return [each for part in result for each in _flat(part)] if is_nested else [result]


def _each(names, make):
    return {name: make(getattr(F, name)) for name in names.split()}


def _image(d):
    return d(2, 4, 6, 6)


def _rois(d):
    return d.send([[0, 0, 4, 4], [1, 1, 5, 4]]), d.send([0, 1], "i")


def _statistics(d):
    return {"running_mean": d.array(4), "running_var": d.array(4, low=1, high=2)}


def _upsampled(d):
    pooled, indices = F.max_pooling_2d(_image(d), 2, return_indices=True)
    return F.upsampling_2d(pooled, indices, 2, outsize=(6, 6))


def _sampled(d):
    return F.negative_sampling(
        d(2, 3), d.labels(5, 2), d(5, 3), lambda shape: d.labels(5, *shape), 2
    )


def _sparse(d):
    dense = d.array(3, 4)
    return F.sparse_matmul(chainer.utils.to_coo(dense * (dense > 0)), d(4, 2))


FUNCTIONS = {
    **_each(
        "absolute arccos arcsin arctan arctanh argmax argmin ceil cos cosh crelu cumsum elu erf "
        "erfc erfcx erfinv exp expm1 flatten fliplr flipud floor hard_sigmoid identity "
        "leaky_relu log1p log_ndtr log_softmax logsumexp max min ndtr normalize prod relu "
        "relu6 selu sigmoid sign sin sinh softmax softplus square tan tanh transpose "
        "batch_l2_norm_squared decov separate",
        lambda f: lambda d: f(d(3, 4, low=-0.8, high=0.8)),
    ),
    **_each(
        "average digamma fix lgamma log log10 log2 mean rsqrt sqrt sum",
        lambda f: lambda d: f(d.positive(3, 4)),
    ),
    **_each("erfcinv ndtri", lambda f: lambda d: f(d.share(3, 4))),
    **_each(
        "absolute_error add arctan2 cross_covariance fmod gaussian_kl_divergence maximum "
        "mean_absolute_error mean_squared_error minimum r2_score squared_difference squared_error",
        lambda f: lambda d: f(d(4, 3), d.positive(4, 3)),
    ),
    **_each(
        "concat dstack fft hstack ifft stack transpose_sequence vstack",
        lambda f: lambda d: f([d(2, 4), d(2, 4)]),
    ),
    **_each(
        "accuracy hinge select_item softmax_cross_entropy",
        lambda f: lambda d: f(d(12, 2), d.labels(2, 12)),
    ),
    **_each(
        "classification_summary f1_score precision recall",  # These give float64.
        lambda f: lambda d: [y.array.astype(d.dtype) for y in f(d(12, 2), d.labels(2, 12))],
    ),
    **_each(
        "binary_accuracy sigmoid_cross_entropy", lambda f: lambda d: f(d(6, 2), d.labels(2, 6, 2))
    ),
    **_each(
        "average_pooling_2d depth2space im2col max_pooling_2d space2depth unpooling_2d",
        lambda f: lambda d: f(_image(d), 2),
    ),
    **_each(
        "average_pooling_nd max_pooling_nd unpooling_nd",
        lambda f: lambda d: f(d(1, 2, 4, 5, 3), 3, 2, 1),
    ),
    **_each(
        "convolution_2d convolution_nd deconvolution_2d deconvolution_nd dilated_convolution_2d",
        lambda f: lambda d: f(_image(d), d(4, 4, 3, 3), d(4), 2, 1),
    ),
    **_each(
        "roi_average_align_2d roi_average_pooling_2d roi_max_align_2d roi_max_pooling_2d",
        lambda f: lambda d: f(_image(d), *_rois(d), 2, 1.0),
    ),
    **_each("bias prelu scale swish", lambda f: lambda d: f(_image(d), d(4))),
    **_each("cholesky det inv", lambda f: lambda d: f(d.matrix())),
    **_each("batch_det batch_inv", lambda f: lambda d: f(d.matrix(2))),
    **_each("cumprod expand_dims flip rollaxis", lambda f: lambda d: f(d(3, 4), 1)),
    **_each("maxout repeat tile", lambda f: lambda d: f(d(3, 4), 2)),
    **_each("moveaxis swapaxes", lambda f: lambda d: f(d(2, 3, 4), 0, 2)),
    **_each("gaussian_nll linear_interpolate", lambda f: lambda d: f(d(3), d(3), d(3))),
    "arithmetic": lambda d: (d(3) - 2) * d(3) / d.positive(3) + 2 ** d(3) - 1 / d.positive(3) ** 2,
    "arithmetic, NumPy numbers": lambda d: (d(3) + f64(2)) * f64(3) / np.float16(3) ** f64(2),
    "as_strided": lambda d: F.as_strided(d(4), (3, 2), (1, 1), 0),
    "average, weights": lambda d: F.average(d(3, 4), 1, d.positive(4)),
    "average_pooling_nd, no padding": lambda d: F.average_pooling_nd(_image(d), 3, 2, 1, None),
    "batch_normalization": lambda d: F.batch_normalization(
        _image(d), d(4), d(4), eps=f64(1e-3), decay=f64(0.9), **_statistics(d)
    ),
    "batch_renormalization": lambda d: F.batch_renormalization(
        _image(d), d(4), d(4), f64(2), f64(1), f64(1e-3), **_statistics(d)
    ),
    "bernoulli_nll": lambda d: F.bernoulli_nll(d.share(3, 2), d(3, 2)),
    "bilinear": lambda d: F.bilinear(d(2, 3), d(2, 4), d(3, 4, 2)),
    "black_out": lambda d: F.black_out(d(2, 3), d.labels(5, 2), d(5, 3), d.labels(5, 2, 2)),
    "broadcast": lambda d: F.broadcast(d(3, 1), d(1, 4)),
    "broadcast_to": lambda d: F.sum_to(F.broadcast_to(d(3, 1), (2, 3, 4)), (1, 4)),
    "cast": lambda d: F.cast(F.cast(d(3), "d"), d.dtype),
    "clip": lambda d: F.clip(d(8), f64(-0.5), f64(0.5)),
    "clipped_relu": lambda d: F.clipped_relu(d(8), f64(0.5)),
    "connectionist_temporal_classification": lambda d: F.connectionist_temporal_classification(
        [d(2, 3) for _ in range(4)], d.send([[1, 2], [2, 1]], "i"), 0
    ),
    "contrastive": lambda d: F.contrastive(d(4, 3), d(4, 3), d.labels(2, 4), f64(2)),
    "decorrelated_batch_normalization": lambda d: F.decorrelated_batch_normalization(
        _image(d), groups=2, eps=f64(1e-3)
    ),
    "deformable_convolution_2d_sampler": lambda d: F.deformable_convolution_2d_sampler(
        d(1, 2, 3, 3), d.share(1, 8, 2, 2), d(2, 2, 2, 2)
    ),
    "depthwise_convolution_2d": lambda d: F.depthwise_convolution_2d(_image(d), d(2, 4, 3, 3)),
    "diagonal": lambda d: F.diagonal(d(3, 4), 1),
    "discriminative_margin_based_clustering_loss": lambda d: (
        F.discriminative_margin_based_clustering_loss(
            d(1, 2, 4, 4), d.labels(3, 1, 4, 4), f64(0.25), f64(1), 2
        )
    ),
    "dropout": lambda d: F.dropout(d(8), f64(0.5), mask=d.array(8)),
    "dropout, drawn": lambda d: F.dropout(d(8), f64(0)),
    "einsum": lambda d: F.einsum("ij,kj->ik", d(2, 3), d(4, 3)),
    "elu, NumPy alpha": lambda d: F.elu(d(8), f64(0.5)),
    "embed_id": lambda d: F.embed_id(d.labels(3, 6), d(3, 4)),
    "fixed_batch_normalization": lambda d: F.fixed_batch_normalization(
        _image(d), d(4), d(4), d(4), d.positive(4), f64(1e-3)
    ),
    "forget": lambda d: F.forget(F.tanh, d(3)),
    "gaussian": lambda d: F.gaussian(d(4), d(4), eps=d.array(4)),
    "gaussian, drawn": lambda d: F.gaussian(d(4), d.send([-80] * 4)),
    "get_item": lambda d: (d(4, 3)[1:, ::2], d(4, 3)[d.labels(4, 6)]),
    "group_normalization": lambda d: F.group_normalization(_image(d), 2, d(4), d(4), f64(1e-3)),
    "gumbel_softmax": lambda d: F.gumbel_softmax(d.send([[0, 60]]), f64(0.5)).array,
    "huber_loss": lambda d: F.huber_loss(d(3, 4), d(3, 4), f64(0.5)),
    "layer_normalization": lambda d: F.layer_normalization(d(3, 4), d(4), d(4), f64(1e-3)),
    "leaky_relu, NumPy slope": lambda d: F.leaky_relu(d(8), f64(0.1)),
    "linear": lambda d: F.linear(d(2, 3), d(4, 3), d(4)),
    "local_convolution_2d": lambda d: F.local_convolution_2d(d(2, 2, 3, 3), d(2, 2, 2, 2, 2, 2)),
    "local_response_normalization": lambda d: F.local_response_normalization(
        _image(d), 3, f64(2), f64(0.1), f64(0.75)
    ),
    "lstm": lambda d: F.lstm(d(2, 3), d(2, 12)),
    "matmul": lambda d: F.matmul(d(2, 2, 3), d(2, 4, 3), transb=True),
    "negative_sampling": _sampled,
    "normalize, NumPy eps": lambda d: F.normalize(d(3, 4), f64(1e-3)),
    "pad": lambda d: F.pad(d(2, 3), 1, "constant"),
    "pad_sequence": lambda d: F.pad_sequence([d(3, 2), d(1, 2)], padding=-1),
    "permutate": lambda d: F.permutate(d(3, 2), d.send([2, 0, 1], "i")),
    "polygamma": lambda d: F.polygamma(d.send([1, 1], "i"), d.positive(2)),
    "reshape": lambda d: F.squeeze(F.reshape(d(3, 4), (2, 1, 6))),
    "resize_images": lambda d: F.resize_images(_image(d), (9, 7)),
    "resize_images, centres": lambda d: F.resize_images(_image(d), (4, 9), align_corners=False),
    "resize_images, nearest": lambda d: F.resize_images(_image(d), (9, 7), mode="nearest"),
    "roi_pooling_2d": lambda d: F.roi_pooling_2d(_image(d), d.send([[1, 0, 0, 3, 5]]), 2, 2, 1),
    "rrelu": lambda d: F.rrelu(d(8), r=d.array(8, low=0.2, high=0.3)),
    "scatter_add": lambda d: F.scatter_add(d(3, 2), d.labels(3, 4), d(4, 2)),
    "selu, NumPy scale": lambda d: F.selu(d(8), f64(1.5), f64(2)),
    "shift": lambda d: F.shift(d(1, 9, 3, 3)),
    "simplified_dropconnect": lambda d: F.simplified_dropconnect(d(2, 3), d(4, 3), ratio=f64(0)),
    "slstm": lambda d: F.slstm(d(2, 2), d(2, 2), d(2, 8), d(2, 8)),
    "softmax_cross_entropy, maps": lambda d: F.softmax_cross_entropy(
        _image(d), d.labels(5, 2, 6, 6) - 1, normalize=False, class_weight=d.array(4, low=1, high=2)
    ),
    "softmax_cross_entropy, soft": lambda d: F.softmax_cross_entropy(
        d(3, 4), F.softmax(d.array(3, 4)).array
    ),
    "softplus, NumPy beta": lambda d: F.softplus(d(8), f64(2)),
    "sparse_matmul": _sparse,
    "spatial_pyramid_pooling_2d": lambda d: F.spatial_pyramid_pooling_2d(_image(d), 2, "max"),
    "spatial_transformer_grid": lambda d: F.spatial_transformer_grid(d(2, 2, 3), (3, 3)),
    "spatial_transformer_sampler": lambda d: F.spatial_transformer_sampler(
        d(1, 2, 3, 3), d(1, 2, 2, 2)
    ),
    "split_axis": lambda d: F.split_axis(d(3, 4), [1], 1),
    "tensordot": lambda d: F.tensordot(d(2, 3, 2), d(3, 2, 4)),
    "tree_lstm": lambda d: F.tree_lstm(d(2, 2), d(2, 2), d(2, 10)),
    "triplet": lambda d: F.triplet(d(4, 3), d(4, 3), d(4, 3), f64(1)),
    "upsampling_2d": _upsampled,
    "where": lambda d: F.where(d.array(4) > 0, d(4), d(4)),
    "zeta": lambda d: F.zeta(d.send([2, 3]), d.positive(2)),
    "zoneout": lambda d: F.zoneout(d(4), d(4), f64(0)),
}


def _on(make, *shapes):
    return lambda d: d.link(make())(*[d(*shape) for shape in shapes])


def _twice(make):
    def case(d):
        link = d.link(make())
        return link(d(2, 3)), link(d(2, 3))

    return case


def _hooked(hook):
    def case(d):
        np.random.seed(0)
        link = L.Deconvolution2D(4, 3, 2).add_hook(hook())
        return d.link(link)(_image(d))

    return case


def _in_both_modes(make):
    def case(d):
        link, x = d.link(make()), _image(d)
        trained = link(x), link(x, finetune=True)
        with chainer.using_config("train", False):
            return trained, link(x)

    return case


IMAGE = (2, 4, 6, 6)
LINKS = {
    "BatchNormalization": _in_both_modes(lambda: L.BatchNormalization(4, f64(0.9), f64(1e-3))),
    "BatchRenormalization": _in_both_modes(lambda: L.BatchRenormalization(4, f64(2), f64(1))),
    "Bilinear": _on(lambda: L.Bilinear(3, 4, 2), (2, 3), (2, 4)),
    "BinaryHierarchicalSoftmax": lambda d: d.link(
        L.BinaryHierarchicalSoftmax(3, ((0, 1), (2, (3, 4))))
    )(d(4, 3), d.labels(5, 4)),
    "CRF1d": lambda d: d.link(L.CRF1d(3))([d(2, 3), d(2, 3)], [d.labels(3, 2), d.labels(3, 2)]),
    "ChildSumTreeLSTM": _on(lambda: L.ChildSumTreeLSTM(2, 2), *[(2, 2)] * 3),
    "Classifier": lambda d: d.link(L.Classifier(L.Linear(3, 2)))(d(4, 3), d.labels(2, 4)),
    "Convolution1D": _on(lambda: L.Convolution1D(2, 3, 3, dilate=2), (2, 2, 7)),
    "Convolution2D": _on(lambda: L.Convolution2D(4, 2, 3, groups=2), IMAGE),
    "Convolution3D": _on(lambda: L.Convolution3D(2, 3, 2), (1, 2, 3, 3, 3)),
    "Deconvolution1D": _on(lambda: L.Deconvolution1D(2, 3, 4, 2, 1), (2, 2, 5)),
    "Deconvolution2D": _on(lambda: L.Deconvolution2D(4, 2, 3, 2, groups=2), IMAGE),
    "Deconvolution3D": _on(lambda: L.Deconvolution3D(2, 3, 2, 2), (1, 2, 2, 2, 2)),
    "DepthwiseConvolution2D": _on(lambda: L.DepthwiseConvolution2D(4, 2, 3), IMAGE),
    "GroupNormalization": _on(lambda: L.GroupNormalization(2, 4, f64(1e-3)), IMAGE),
    "Highway": _on(lambda: L.Highway(3, activate=F.tanh), (2, 3)),
    "LayerNormalization": _on(lambda: L.LayerNormalization(4, f64(1e-3)), (3, 4)),
    "Maxout": _on(lambda: L.Maxout(3, 2, 2), (2, 3)),
    "NStepBiGRU": lambda d: d.link(L.NStepBiGRU(1, 2, 2, 0))(None, [d(3, 2), d(2, 2)]),
    "NStepLSTM": lambda d: d.link(L.NStepLSTM(2, 2, 2, 0))(None, None, [d(2, 2), d(3, 2)]),
    "NStepRNNTanh": lambda d: d.link(L.NStepRNNTanh(1, 2, 2, 0))(None, [d(3, 2), d(2, 2)]),
    "NegativeSampling": lambda d: d.link(L.NegativeSampling(3, [1], 2))(d(2, 3), d.labels(1, 2)),
    "PReLU": _on(lambda: L.PReLU((4,)), IMAGE),
    "Scale": _on(lambda: L.Scale(W_shape=(4,), bias_term=True), IMAGE),
    "SpectralNormalization": _hooked(chainer.link_hooks.SpectralNormalization),
    "Swish": _on(lambda: L.Swish((4,)), IMAGE),
    "WeightStandardization": _hooked(chainer.link_hooks.WeightStandardization),
    **{
        name: _twice(lambda name=name: getattr(L, name)(3, 2))
        for name in ("GRU", "LSTM", "Linear", "StatefulMGU", "StatefulPeepholeLSTM")
    },
}


def _density(make, value):
    def case(d):
        distribution = make(d)
        return distribution.log_prob(value(d)), d.send(distribution.sample(2).shape, "i")

    return case


def _simplex(d):
    return F.softmax(d(2, 3))


DISTRIBUTIONS = {
    **{
        name: _density(
            lambda d, name=name: getattr(D, name)(d(3), d.positive(3)), lambda d: d.share(3)
        )
        for name in ("Cauchy", "Gumbel", "Laplace", "LogNormal", "Normal")
    },
    **{
        name: _density(
            lambda d, name=name: getattr(D, name)(d.positive(3), d.positive(3)),
            lambda d: d.share(3),
        )
        for name in ("Beta", "Gamma")
    },
    **{
        name: _density(lambda d, name=name: getattr(D, name)(d.share(3)), lambda d: d.send([1] * 3))
        for name in ("Bernoulli", "Chisquare", "Exponential", "Geometric", "Poisson")
    },
    "Categorical": _density(lambda d: D.Categorical(_simplex(d)), lambda d: d.labels(3, 2)),
    "Dirichlet": _density(lambda d: D.Dirichlet(d.positive(2, 3)), _simplex),
    "OneHotCategorical": _density(lambda d: D.OneHotCategorical(_simplex(d)), _simplex),
    "Pareto": _density(lambda d: D.Pareto(d.share(3), d.positive(3)), lambda d: d.send([2] * 3)),
    "Uniform": _density(
        lambda d: D.Uniform(low=-d.positive(3), high=d.positive(3)), lambda d: d.array(3) / 4
    ),
}


def _trained(make, hook=None, master=False):
    """Three steps. The gradients are large enough for their squares to be normal in float16."""

    def case(d):
        link = d.link(L.Linear(3, 2))
        optimizer = make().setup(link)
        if hook:
            optimizer.add_hook(hook())
        if master:
            optimizer.use_fp32_update()
        before = [each.array.copy() for each in link.params()]
        for _ in range(3):
            for each in link.params():
                each.grad = d.array(*each.shape, low=1, high=2)
            optimizer.update()
        d.variables.clear()
        return [each.array - old for each, old in zip(link.params(), before, strict=True)]

    return case


def _sgd():
    return optimizers.SGD(0.25)


RATE, EPS = f64(0.125), f64(1e-3)
OPTIMIZERS = {
    **{
        name: _trained(lambda name=name: getattr(optimizers, name)(RATE))
        for name in ("CorrectedMomentumSGD", "MomentumSGD", "NesterovAG", "SGD")
    },
    **{
        name: _trained(lambda name=name: getattr(optimizers, name)(RATE, eps=EPS))
        for name in (
            *("AMSBound", "AMSGrad", "AdaBound", "AdaGrad", "Adam", "AdamW"),
            *("RMSprop", "RMSpropGraves", "SMORMS3"),
        )
    },
    # Its first step divides rounding errors by 1e-4.
    "MSVAG": _trained(lambda: optimizers.MSVAG(RATE, beta=0.5), master=True),
    "AdaDelta": _trained(lambda: optimizers.AdaDelta(eps=EPS)),
    "Adam, master weights": _trained(lambda: optimizers.Adam(RATE), master=True),
    "GradientClipping": _trained(_sgd, lambda: optimizer_hooks.GradientClipping(f64(1))),
    "GradientHardClipping": _trained(
        _sgd, lambda: optimizer_hooks.GradientHardClipping(0, f64(1.5))
    ),
    "GradientLARS": _trained(_sgd, lambda: optimizer_hooks.GradientLARS(weight_decay=RATE)),
    "GradientNoise": _trained(_sgd, lambda: optimizer_hooks.GradientNoise(1e-14)),
    "Lasso": _trained(_sgd, lambda: optimizer_hooks.Lasso(RATE)),
    "WeightDecay": _trained(_sgd, lambda: optimizer_hooks.WeightDecay(RATE)),
}

CASES = {**FUNCTIONS, **LINKS, **DISTRIBUTIONS, **OPTIMIZERS}

# Chainer has never taken float16 in these.
FLOAT32_ONLY = {
    *(name for name in CASES if "resize_images" in name or "_align_" in name),
    *("bilinear", "Bilinear", "cholesky", "decorrelated_batch_normalization"),
}
