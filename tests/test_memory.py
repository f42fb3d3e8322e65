"""Scratch memory stays bounded, however large the batch or the sample."""

import tracemalloc

import numpy as np
import pytest
from reference import Layer

import chainer_deconv
from chainer_deconv import ops

LARGE = {
    "batch": Layer((32, 32), 4, 2, 1, batch=96, c_in=16, c_out=16),
    "sample": Layer((96, 96, 96), 5, batch=1, c_in=1, c_out=2, pad=2),
    "one long row": Layer((1, 3_000_000), (1, 8), (1, 4), ((0, 0), (2, 2)), batch=1, c_in=2),
    "groups": Layer((64, 64), 4, 2, 1, batch=1, c_in=1024, c_out=1024, groups=1024),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", LARGE)
def test_numpy_scratch(name, dtype):
    layer = LARGE[name]
    x, W, _, y = (np.broadcast_to(np.array(1e-3, dtype), shape) for shape in layer.shapes)
    options = {"stride": layer.stride, "pad": layer.pad, "groups": layer.groups}
    for function, operands in (
        (ops.deconvolution, (x, W)),
        (ops.convolution, (y, W)),
        (ops.filter_gradient, (x, y, layer.kernel)),
    ):
        tracemalloc.start()
        try:
            with chainer_deconv.using_backend("numpy"):
                result = function(*operands, **options)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert 0 < peak - result.nbytes < 64 * 2**20 + 2 * W.nbytes
