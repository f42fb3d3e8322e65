"""DeconvolutionND as a citizen of Chainer."""

import gc
import weakref

import chainer
import numpy as np
import pytest
import reference
from chainer import gradient_check
from chainer.utils import type_check
from layers import TABLE, forward_backward
from reference import Layer, assert_close

import chainer_deconv
import chainer_deconv.functions as F

LAYER = Layer((3, 2), (3, 2), 2, ((1, 0), 0), extra=(1, -1), c_in=4, c_out=2, groups=2)


class Recorder(chainer.FunctionHook):
    def __init__(self):
        self.forward, self.backward = [], []

    def forward_preprocess(self, function, in_data):
        self.forward.append(function.label)

    def backward_preprocess(self, function, in_data, out_grad):
        self.backward.append(function.label)


def test_is_a_function():
    function = chainer_deconv.DeconvolutionND(2, **LAYER.options)
    y = function(*LAYER.arrays()[:3])
    assert isinstance(function, chainer.Function)
    assert y.creator is function
    assert function.outputs[0]() is y.node
    assert chainer_deconv.deconvolution_nd is F.deconvolution_nd


def test_array_level_methods(backend):
    function = F.DeconvolutionND(2, **LAYER.options)
    *inputs, gy = backend.send(*LAYER.arrays())
    results = function.forward(tuple(inputs)) + function.backward(tuple(inputs), (gy,))
    for result, expected in zip(results, reference.everything(LAYER, *LAYER.arrays()), strict=True):
        assert_close(result, expected)


def test_check_type_forward():
    x, W, b, _ = LAYER.arrays()
    function = F.DeconvolutionND(2, **LAYER.options)
    function.check_type_forward(type_check.get_types((x, W, b), "in_types", False))
    for inputs in (x,), (x, W, b, b), (x, W, b[:1]), (x.astype(int), W):
        with pytest.raises(type_check.InvalidType):
            function.check_type_forward(type_check.get_types(inputs, "in_types", False))


def cubed(*inputs):
    return F.deconvolution_nd(*inputs, **LAYER.options) ** 3


def test_second_derivatives(backend):
    *inputs, gy = backend.send(*LAYER.arrays("float64"))
    directions = backend.send(*LAYER.arrays("float64", seed=1)[:3])
    gradient_check.check_double_backward(cubed, inputs, gy, directions, eps=1e-5)


def test_third_derivatives():
    def gradients(*inputs):
        loss = chainer.functions.sum(cubed(*inputs))
        return tuple(chainer.grad([loss], inputs, enable_double_backprop=True))

    inputs, weights, directions = (LAYER.arrays("float64", seed)[:3] for seed in range(3))
    gradient_check.check_double_backward(gradients, inputs, weights, directions, eps=1e-5)


@pytest.mark.parametrize(
    ("wanted", "label"), [(0, "ConvolutionND"), (1, "FilterGradientND"), (2, "BiasGradient")]
)
def test_only_wanted_gradients_are_computed(wanted, label):
    *inputs, gy = LAYER.arrays()
    inputs[wanted] = chainer.Variable(inputs[wanted])
    with Recorder() as recorder:
        y = F.deconvolution_nd(*inputs, **LAYER.options)
        y.grad = gy
        y.backward()
    assert (recorder.forward, recorder.backward) == (
        ["DeconvolutionND", label],
        ["DeconvolutionND"],
    )
    assert_close(inputs[wanted].grad, reference.everything(LAYER, *LAYER.arrays())[1 + wanted])


def test_one_object_on_two_sizes(backend):
    function, recorder = F.DeconvolutionND(1, stride=2), Recorder()
    function.add_hook(recorder)
    calls = []
    for layer in Layer((3,), 3, 2), Layer((5,), 3, 2):
        *inputs, gy = backend.send(*layer.arrays())
        inputs = [chainer.Variable(array) for array in inputs]
        calls.append((layer, inputs, function(*inputs), gy))
    for layer, inputs, y, gy in calls:
        y.grad = gy
        y.backward()
        expected = reference.everything(layer, *layer.arrays())
        for result, wanted in zip([y.array] + [v.grad for v in inputs], expected, strict=True):
            assert_close(result, wanted)
    assert recorder.forward == recorder.backward == ["DeconvolutionND"] * 2


def test_hook_outlives_a_dropped_graph():
    function, recorder = F.DeconvolutionND(2, **LAYER.options), Recorder()
    function.add_hook(recorder)
    for _ in range(2):
        function(*LAYER.arrays()[:3])
    assert len(recorder.forward) == 2


def test_subclass_with_its_own_backward():
    class Reversed(F.DeconvolutionND):
        def backward(self, inputs, grad_outputs):
            return tuple(-gradient for gradient in super().backward(inputs, grad_outputs))

    results = forward_backward(*LAYER.arrays(), function=Reversed(2, **LAYER.options))
    assert_close(results[1], -reference.everything(LAYER, *LAYER.arrays())[1])


def test_no_backprop_mode():
    with chainer.no_backprop_mode():
        assert cubed(*map(chainer.Variable, LAYER.arrays()[:3])).creator is None


def test_debug_mode():
    x, W, b, gy = LAYER.arrays()
    with chainer.using_config("debug", True):
        forward_backward(x, W, b, gy, **LAYER.options)
        with pytest.raises(RuntimeError, match=r"NaN is detected on forward .* DeconvolutionND"):
            F.deconvolution_nd(x * np.nan, W, **LAYER.options)
        with pytest.raises(RuntimeError, match="NaN is detected"):
            forward_backward(x, W, b, gy * np.nan, **LAYER.options)


def test_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        x, W, _, _ = LAYER.arrays()
        y, alive = F.deconvolution_nd(x, W, **LAYER.options), weakref.ref(x)
        del x, y
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("cover_all", [False, True])
@pytest.mark.parametrize("name", ["1-D", "dilated", "groups", "3-D"])
@pytest.mark.one_in(4)
def test_convolution_agrees_with_stock(backend, name, cover_all):
    layer = TABLE[name]
    _, W, _, y = layer.arrays()
    x, b = y[..., 1:], np.arange(layer.c_in, dtype="f")
    options = {**layer.options, "pad": [pad[0] for pad in layer.pad], "cover_all": cover_all}
    del options["outsize"]
    gy = chainer.functions.convolution_nd(x, W, **options).array
    expected = forward_backward(x, W, b, gy, chainer.functions.convolution_nd, **options)
    results = forward_backward(*backend.send(x, W, b, gy), F.convolution_nd, **options)
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("name", ["1-D", "groups", "3-D"])
def test_fixed_axes_agree_with_stock(name):
    layer = TABLE[name]
    function = f"deconvolution_{len(layer.size)}d"
    options = {**layer.options, "pad": [pad[0] for pad in layer.pad]}
    ours, stock = (
        getattr(module, function)(*layer.arrays()[:3], **options)
        for module in (F, chainer.functions)
    )
    assert_close(ours.array, stock.array)
