"""The layers that every back end must get right, and ways to run them."""

import chainer
import numpy as np
import reference
from reference import Layer

import chainer_deconv.functions as F
from chainer_deconv import devices
from chainer_deconv.core.arguments import parse_options
from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.settings import Settings
from chainer_deconv.engine import selection
from chainer_deconv.operators.convolution import OPERATOR
from chainer_deconv.operators.convolution.geometry import Pass, deconvolution_geometry
from chainer_deconv.operators.convolution.problem import Problem

TABLE = {
    "no axes": Layer((), (), c_in=6, c_out=4, groups=2),
    "1-D": Layer((9,), 4, 2, 1),
    "1-D, long, wide stride": Layer((300,), 16, 8, 4, c_in=9, c_out=7),
    "stride 1": Layer((7, 6), 3, 1, 1),
    "kernel 4, stride 2": Layer((5, 7), 4, 2, 1, c_in=17, c_out=13),
    "kernel 3, stride 2": Layer((5, 4), 3, 2, 1, extra=1),
    "kernel = stride": Layer((6, 9), 2, 2, c_in=19, c_out=7),
    "kernel < stride": Layer((4, 3), (1, 2), 3),  # leaves pixels with only the bias
    "strided 1x1": Layer((4, 8), 1, 2, extra=1, c_in=40, c_out=36),
    "1x1": Layer((4, 4), 1, c_in=16, c_out=16),
    "one pixel": Layer((1, 1), 4, c_in=33, c_out=5),
    "linear": Layer((1, 1), (2, 8), batch=5, c_in=48, c_out=6, groups=2),
    "full-width kernel": Layer((9, 1), (3, 16), c_in=32),
    "idle taps": Layer((2, 1), (5, 4), (1, 2), (2, 1), c_in=16, c_out=16),
    "uneven pads": Layer((3, 4), 3, 2, ((0, 1), (2, 0))),
    "pad > kernel": Layer((9, 8), 2, 2, 3),  # some inputs reach no output
    "cropped and extended": Layer((2, 2), 2, 2, extra=(-1, 1), batch=1, c_in=1, c_out=1),
    "extended into the pad": Layer((3, 3), 5, 3, 2, extra=2),  # those pixels get taps
    "dilated": Layer((5, 6), 3, 1, 2, dilate=2),
    "widely dilated": Layer((13, 12), 3, 1, 5, dilate=5, c_in=9),
    "rows of whole packets": Layer((5, 24), 3, 1, 1, batch=3, c_in=34, c_out=9),
    "packets and phases": Layer((3, 16), 4, 2, 1, c_in=12, c_out=5),
    "dilate and stride share a factor": Layer((4, 5), 3, (2, 4), 1, dilate=(2, 6)),
    "dilate and stride do not": Layer((4, 5), 3, (2, 3), 1, dilate=(3, 2)),
    "vast dilation": Layer((4, 4, 4), 3, 1, 1000, dilate=1000),
    "groups": Layer((5, 5), 3, 2, 1, c_in=6, c_out=9, groups=3),
    "depthwise": Layer((9, 18), 4, 2, 1, c_in=5, c_out=5, groups=5),
    "few outputs": Layer((11, 19), 4, 2, 3, c_in=20, c_out=3),
    "large kernel": Layer((3, 4), (10, 9), (4, 6), 3, c_out=1),
    "3-D": Layer((3, 4, 5), 4, 2, 1, c_in=7, c_out=5),
    "3-D, stride 1, groups": Layer((4, 5, 6), 3, 1, 1, c_in=4, c_out=6, groups=2),
    "4-D, groups": Layer((2, 3, 2, 3), 3, 2, 1, c_in=4, c_out=4, groups=2),
    "5-D, groups": Layer((2,) * 5, 2, (1, 2, 1, 2, 1), c_in=2, c_out=4, groups=2),
    "10-D": Layer((2, 1) * 5, (1, 2, 2, 1, 1) * 2, (2, 1, 1, 1, 1) * 2, batch=1, c_in=2),
}

# A formula, its number, its reference, and whether it takes another array.
EPILOGUES = [
    ("copy", 0.0, lambda a: a, False),
    ("leaky_relu", 0.1, lambda a: reference.rectified(a, 0.1), False),
    ("add_rectified", 0.0, lambda a, b: reference.rectified(a + b, 0), True),
    ("leaky_relu", -1.5, lambda a: reference.rectified(a, -1.5), False),
    ("multiply", 0.0, lambda a, b: a * b, True),
]

# Few pixels and long sums, which GPU kernels split among their blocks.
DEEP = {
    "deep deconvolution": Layer((2, 2), 4, 2, 1, batch=1, c_in=700, c_out=3),
    "deep convolution": Layer((2, 1), 4, 2, 1, batch=1, c_in=3, c_out=300),
}

# The pad is half the stride, so GPU kernels can give its phases two sides, and store whole packets.
HALF_PADDED = [
    Layer((6, 8), 4, 2, 1, c_in=20, c_out=60),
    Layer((5, 7), 4, 2, 1, c_in=9, c_out=31),
    Layer((3, 4), 3, 2, 1, extra=1, c_in=12, c_out=120, groups=2),
    Layer((20,), 16, 8, 4, c_in=10, c_out=15),
    Layer((3, 2, 4), (2, 3, 8), (2, 1, 4), (0, 1, 6), batch=1, c_in=70, c_out=29),
    Layer((9, 5), (2, 5), 2, ((0, 0), (3, 0)), c_in=5, c_out=110),
]


def random_layer(seed):
    random = np.random.default_rng(seed)

    def draw(low, high):
        return int(random.integers(low, high + 1))

    while True:
        ndim, groups = draw(1, 4), draw(1, 3) if draw(0, 1) else 1
        axes = range(ndim)
        stride = tuple(draw(1, 4 if ndim < 3 else 2) for _ in axes)
        layer = Layer(
            size=tuple(draw(1, [70, 20, 7, 4][ndim - 1]) for _ in axes),
            kernel=tuple(draw(1, [9, 6, 4, 3][ndim - 1]) for _ in axes),
            stride=stride,
            pad=tuple((draw(0, 3), draw(0, 3)) for _ in axes),
            dilate=tuple(max(draw(-2, 3), 1) for _ in axes),
            extra=tuple(draw(1 - step, step - 1) for step in stride),
            batch=draw(1, 4),
            c_in=groups * draw(1, 20 // groups),
            c_out=groups * draw(1, 20 // groups),
            groups=groups,
        )
        if min(layer.outsize) > 0:
            return layer


def problem(layer, dtype="float32", which=Pass.DECONVOLUTION):
    """On a GPU that need not exist."""
    options = parse_options(len(layer.size), **layer.options)
    geometry = deconvolution_geometry(*layer.shapes[:3], options)
    return Problem(which, geometry, (np.dtype(dtype),) * 3, devices.gpu(0))


def forward_backward(x, W, b, gy, function=F.deconvolution_nd, **options):
    """y, gx, gW and gb, as arrays."""
    inputs = [chainer.Variable(array) for array in (x, W, b)]
    y = function(*inputs, **options)
    y.grad = gy
    y.backward()
    return [y.array] + [variable.grad for variable in inputs]


def check_layer(backend, layer, dtype="float32"):
    arrays = layer.arrays(dtype)
    results = forward_backward(*backend.send(*arrays), **layer.options)
    for result, expected in zip(results, reference.everything(layer, *arrays), strict=True):
        assert result.dtype == dtype
        reference.assert_close(result, expected)


def with_epilogue(seed, sums, dtype):
    """The formula, its number, its other arrays, and its results."""
    formula, number, function, has_other = EPILOGUES[seed % len(EPILOGUES)]
    others = [np.random.default_rng(seed).uniform(-1, 1, sums.shape).astype(dtype)] * has_other
    return formula, number, others, function(sums, *others)


def check_candidates(backend, layer, dtype, candidates_for, epilogue=0):
    """Run all that build, into poisoned outputs. Returns how many ran for each pass."""
    x, W, b, y = layer.arrays(dtype)
    options = parse_options(len(layer.size), **layer.options)
    geometry = deconvolution_geometry(x.shape, W.shape, None, options)
    x_bias = np.linspace(-1, 1, layer.c_in).astype(dtype)
    counts = []
    for which, operands, expected in (
        (Pass.DECONVOLUTION, (x, W, b), reference.deconvolution(layer, x, W, b)),
        (Pass.CONVOLUTION, (y, W, x_bias), reference.convolution(layer, y, W, x_bias)),
        (Pass.FILTER_GRADIENT, (x, y, None), reference.filter_gradient(layer, x, y)),
    ):
        counts.append(0)
        own = 0 if operands[2] is None else epilogue
        formula, number, others, expected = with_epilogue(own, expected, dtype)
        operands = [each for each in (*operands, *others) if each is not None]
        dtypes = (np.dtype(dtype),) * (len(operands) + 1)
        task = Problem(which, geometry, dtypes, backend.device, formula)
        for name, routine in routines(candidates_for, task):
            print(which.title, name)  # shown on failure
            out = backend.xp.full(expected.shape, np.nan, dtype)
            routine(backend.send(*operands), [out], [number])
            reference.assert_close(out, expected)
            counts[-1] += 1
    return counts


def offered_by(name, **settings):
    return lambda problem: selection.offers(OPERATOR, name, problem, Settings(**settings))


def routines(candidates_for, problem):
    try:
        candidates = candidates_for(problem)
    except Refusal:  # The caller's count shows it.
        return
    for candidate in candidates:
        try:
            routine = candidate.build()
        except Refusal as refusal:
            if "no engine suits the settings" in str(refusal):  # cuDNN says so only now.
                continue
            raise
        yield candidate.name, routine
