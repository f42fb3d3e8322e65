"""An output depends only on its own window, for every candidate of every back end."""

import chainer
import numpy as np
import pytest
from layers import offered_by, random_layer
from reference import Layer
from windows import check_gradient_windows, check_windows

from chainer_deconv import ops

LAYERS = {
    "3x3": Layer((22, 27), 3, 1, 1, c_in=32, c_out=32),
    "3x3, few channels": Layer((30, 41), 3, 1, 1, c_in=1, c_out=2),
    "4x4, stride 2": Layer((13, 18), 4, 2, 1, c_in=32, c_out=16),
    "3x3, stride 2": Layer((15, 15), 3, 2, 1, extra=1, c_in=32, c_out=24),
    "5x5, stride 2, groups": Layer((9, 14), 5, 2, 2, c_in=64, c_out=64, groups=2),
    "kernel < stride": Layer((9, 9), (1, 2), (2, 3), c_in=16, c_out=16),
    "depthwise": Layer((9, 14), 4, 2, 1, c_in=20, c_out=20, groups=20),
    "long sums": Layer((5, 5), 3, 2, 1, batch=1, c_in=500, c_out=8),
    "1-D": Layer((200,), 7, 3, 2, c_in=24, c_out=16),
    "3-D": Layer((7, 8, 9), 3, 1, 1, batch=1, c_in=16, c_out=16),
    "dilated": Layer((20, 20), 3, 2, 2, dilate=(2, 3), c_in=16, c_out=16),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.one_in(8)
def test_every_candidate(backend, name, dtype):
    assert check_windows(backend, LAYERS[name], dtype, offered_by(backend.name))


@pytest.mark.parametrize("seed", range(200, 220))
@pytest.mark.one_in(10)
def test_random_layers(backend, seed):
    layer = random_layer(seed)
    checked = check_windows(backend, layer, "float32", offered_by(backend.name))
    assert checked or (backend.name == "cudnn" and len(layer.size) > 3)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.one_in(8)
def test_filter_gradients(backend, name, dtype):
    assert check_gradient_windows(backend, LAYERS[name], dtype, offered_by(backend.name))


def test_a_mask_keeps_its_zeros(backend):
    mask = np.ones((1, 64, 64, 64), "f")
    mask[..., 22:42, 12:50] = 0
    x, W = backend.send(mask, np.ones((64, 64, 3, 3), "f"))
    y = chainer.cuda.to_cpu(ops.convolution(x, W, pad=1))
    assert (y == 0).sum() == (y[..., 23:41, 13:49] == 0).sum() == 64 * 18 * 36


def test_a_nan_reaches_sixteen_outputs(backend):
    layer = Layer((32, 32), 4, 2, 1, c_in=64, c_out=64)
    x, W, *_ = layer.arrays()
    x[1, 5, 9, 20] = np.nan
    y = chainer.cuda.to_cpu(ops.deconvolution(*backend.send(x, W), **layer.options))
    assert np.isnan(y).sum() == np.isnan(y[1, :, 17:21, 39:43]).sum() == 16 * 64
