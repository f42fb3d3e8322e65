"""Bad input is refused at once, with the argument, its value and the rule."""

import pickle
import re

import chainer
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

import chainer_deconv
import chainer_deconv.functions as F
import chainer_deconv.links as L
from chainer_deconv import ops


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


GOOD = {"x": ones(2, 4, 5, 6), "W": ones(4, 3, 3, 3)}
BAD = [
    ({"pad": -1}, "pad=-1: must be an integer of at least 0"),
    ({"pad": [(0, -1), 1]}, "pad=[(0, -1), 1]: each entry must be an integer of at least 0"),
    ({"pad": [(0, 1, 2), 1]}, "pad=[(0, 1, 2), 1]: an axis takes one integer or a (before"),
    ({"pad": "full"}, "pad='full': the only words allowed are 'same' and 'valid'"),
    ({"pad": 4}, "pad=4 leaves no output on spatial axis 0"),
    ({"pad": None}, "pad=None: must be an integer"),
    ({"stride": -1}, "stride=-1: must be an integer of at least 1"),
    ({"stride": 0}, "stride=0: must be an integer of at least 1"),
    ({"stride": 1.5}, "stride=1.5: must be an integer"),
    ({"stride": "2"}, "stride='2': must be an integer"),
    ({"stride": True}, "stride=True: must be an integer"),
    ({"stride": (1, 2, 3)}, "stride=(1, 2, 3): must be one integer, or have one entry for each"),
    ({"dilate": 0}, "dilate=0: must be an integer of at least 1"),
    ({"groups": 0}, "groups=0: must be an integer of at least 1"),
    ({"groups": -1}, "groups=-1: must be an integer of at least 1"),
    ({"groups": 2.7}, "groups=2.7: must be an integer of at least 1"),
    ({"groups": 3}, "groups=3: must divide the 4 input channels"),
    ({"b": ones(1)}, "b has shape (1,): must be (3,)"),
    ({"b": ones(3, 1)}, "b has shape (3, 1): must be (3,)"),
    (
        {"stride": 2, "outsize": (13, 13)},
        "outsize=(13, 13): spatial axis 0 allows sizes from 10 to 12",
    ),
    ({"stride": 2, "outsize": (9, 13)}, "allows sizes from 10 to 12, not 9"),
    ({"outsize": (7,)}, "outsize=(7,): must be one integer, or have one entry"),
    ({"stride": 2, "outsize": 12, "output_padding": 1}, "outsize=12 and output_padding=1"),
    ({"stride": 2, "output_padding": 2}, "output_padding=2: must be less than the larger of"),
    ({"x": ones(2, 4, 5, 6, dtype="i")}, "x has dtype int32: must be float16, float32, float64"),
    ({"W": ones(4, 3, 3, 3, dtype="D")}, "W has dtype complex128: must be float16, float32"),
    ({"W": [[1.0]]}, "W is a list: must be a NumPy or CuPy array"),
    ({"x": [[1.0]]}, "x is a list: must be a NumPy or CuPy array"),
    ({"W": ones(3, 4, 3, 3)}, "W seems to be in convolution's layout"),
    ({"x": ones(2, 5, 6, 4)}, "x seems to be channels-last"),
    ({"W": ones(4, 3, 3)}, "W has shape (4, 3, 3): with 2 spatial axes it must have 4 axes"),
    ({"W": ones(4, 3, 0, 3)}, "each kernel size must be at least 1"),
    ({"x": ones(4)}, "x has shape (4,): it needs a batch axis and a channel axis"),
    ({"x": ones(*[1] * 13), "W": ones(*[1] * 13)}, "at most 10 spatial axes"),
]


@pytest.mark.parametrize(("change", "message"), BAD)
@pytest.mark.parametrize(
    "function", [ops.deconvolution, F.deconvolution_nd, chainer_deconv.explain]
)
def test_bad_arguments(function, change, message):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        function(**{**GOOD, **change})
    assert isinstance(caught.value, InvalidType) == (function is F.deconvolution_nd)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_refused_with_type_checks_off():
    with chainer.using_config("type_check", False), pytest.raises(ValueError, match="b has shape"):
        F.deconvolution_nd(**GOOD, b=ones(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.convolution_nd(**GOOD), "W seems to be in deconvolution's layout"),
        (lambda: F.convolution_nd(GOOD["x"], ones(3, 2, 1, 1), groups=2), "the 3 output channels"),
        (lambda: F.convolution_nd(GOOD["x"], ones(3, 4, 6, 6)), "pad=0 leaves no output"),
        (lambda: F.deconvolution_3d(**GOOD), "x has shape (2, 4, 5, 6): must have 3 spatial"),
        (lambda: F.DeconvolutionND(2)(GOOD["x"]), "got 1 inputs"),
        (lambda: F.DeconvolutionND(1, pad=(0, 1)), "[(before, after)]"),
        (lambda: ops.filter_gradient(GOOD["x"], ones(2, 3, 9, 8), 3), "gy has shape (2, 3, 9, 8)"),
        (lambda: ops.filter_gradient(GOOD["x"], ones(1, 3, 7, 8), 3), "the batch size"),
        (lambda: L.Deconvolution2D(4, 3, 0), "ksize=0"),
        (lambda: L.Deconvolution2D(4, 4, 3, groups=2.7), "groups=2.7"),
        (lambda: L.Deconvolution2D(4, 3, 3, groups=2), "the 3 output channels"),
        (lambda: L.Deconvolution2D(4, 3, 3, initial_bias=ones(1)), "initial_bias has shape (1,)"),
        (lambda: L.Deconvolution2D(3, 2, 4, initialW=L.Bilinear()), "as many output as input"),
        (lambda: chainer_deconv.using_backend("fast").__enter__(), "backend='fast': must be one"),
    ],
)
def test_other_entry_points(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize("stride", [10**6, 10**12])
def test_result_too_large(backend, stride):
    x, W = backend.send(ones(1, 1, 2, 2), ones(1, 1, 1, 1))
    with pytest.raises(MemoryError, match=rf"shape \(1, 1, {stride + 1}, {stride + 1}\).* GiB"):
        F.deconvolution_nd(x, W, stride=stride)
