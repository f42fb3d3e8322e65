"""What the CUDA kernels of the layers around a convolution promise of sizes."""

import chainer
import chainer.functions as F
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
from chainer_deconv import devices
from chainer_deconv.devices.cuda import device as cuda
from chainer_deconv.operators import update

pytestmark = pytest.mark.gpu


def of_channels(x):
    return [x.xp.ones(x.shape[1], np.promote_types(x.dtype, "f")) for _ in range(2)]


# Each treats every sample by itself.
LAYERS = {
    "fixed batch norm": lambda x: F.fixed_batch_normalization(x, *of_channels(x) * 2),
    "group norm": lambda x: F.group_normalization(x, 2, *of_channels(x)),
    "activation": F.elu,
    "broadcast": lambda x: F.prelu(x, of_channels(x)[0].astype(x.dtype)),
    "max pooling": lambda x: F.max_pooling_2d(x, 2, 1),
    "average pooling": lambda x: F.average_pooling_2d(x, 2, 1),
    "softmax": F.softmax,
}


def both_passes(layer, array):
    y = layer(x := chainer.Variable(array))
    return y.array, chainer.grad([y], [x], [chainer.Variable(y.array)])[0].array


@pytest.fixture
def xp(kernels):
    with chainer_deconv.patch():
        yield devices.gpu(0).xp


@pytest.mark.parametrize("name", LAYERS)
def test_other_sizes_compile_nothing(xp, name):
    both_passes(LAYERS[name], xp.ones((2, 4, 8, 8), "f"))
    compiled = cuda._module.cache_info().misses
    for shape in (1, 2, 3, 5), (3, 10, 2, 2), (1, 2, 130, 131):
        both_passes(LAYERS[name], xp.ones(shape, "f"))
    assert cuda._module.cache_info().misses == compiled > 0


@pytest.mark.hardware
@pytest.mark.xdist_group("much memory")
@pytest.mark.parametrize("name", [*LAYERS, "batch norm"])
def test_past_two_to_the_31(xp, name):
    """All samples are the same, and the last lies past the limit."""
    layer = LAYERS.get(name, lambda x: F.batch_normalization(x, *of_channels(x)))
    sample = xp.asarray(np.random.default_rng(0).standard_normal((1, 4, 256, 256)), "e")
    found = both_passes(layer, xp.repeat(sample, 8300, 0))
    for result, wanted in zip(found, both_passes(layer, sample), strict=True):
        assert result[:-1].size > 2**31
        np.testing.assert_allclose(result[-1:].get(), wanted.get(), rtol=5e-3, atol=5e-3)
    del found, result
    xp.get_default_memory_pool().free_all_blocks()


@pytest.mark.hardware
@pytest.mark.xdist_group("much memory")
def test_a_parameter_past_two_to_the_31(xp):
    parameter = xp.ones(2**31 + 9, "e")
    update.run("sgd", [[parameter], [parameter]], [(0.25,)])
    assert_close(parameter[-20:], np.full(20, 0.75))
