"""Workspace stays bounded, however large the batch or the sample."""

import ctypes
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from reference import Layer

import chainer_deconv
from chainer_deconv import ops
from chainer_deconv.devices import CPU

LARGE = {
    "batch": Layer((32, 32), 4, 2, 1, batch=96, c_in=16, c_out=16),
    "sample": Layer((96, 96, 96), 5, batch=1, c_in=1, c_out=2, pad=2),
    "one long row": Layer((1, 3_000_000), (1, 8), (1, 4), ((0, 0), (2, 2)), batch=1, c_in=2),
    "groups": Layer((64, 64), 4, 2, 1, batch=1, c_in=1024, c_out=1024, groups=1024),
}
DENSE = {
    "dense": Layer((8, 8, 8), 4, 2, 1, batch=40, c_in=128, c_out=64),
    "3x3x3": Layer((32, 32, 32), 3, 1, 1, batch=1, c_in=64, c_out=128),
    "strided": Layer((28, 28), 3, 2, 1, batch=40, c_in=128, c_out=128),
}


def passes(layer, dtype):
    x, W, _, y = (np.broadcast_to(np.array(1e-3, dtype), shape) for shape in layer.shapes)
    options = {"stride": layer.stride, "pad": layer.pad, "groups": layer.groups}
    yield lambda: ops.deconvolution(x, W, **options), W
    yield lambda: ops.convolution(y, W, **options), W
    yield lambda: ops.filter_gradient(x, y, layer.kernel, **options), W


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", LARGE)
def test_numpy_workspace(name, dtype):
    for call, W in passes(LARGE[name], dtype):
        CPU.pool.release()
        tracemalloc.start()
        try:
            with chainer_deconv.using_backend("numpy"):
                result = call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert 0 < peak - result.nbytes < 64 * 2**20 + 2 * W.nbytes


@pytest.fixture
def small_pages():
    """A huge one would round each thread's workspace up, if that thread happens to get work."""
    control, set_thp_disable = ctypes.CDLL(None).prctl, 41
    control(set_thp_disable, 1, 0, 0, 0)
    yield
    control(set_thp_disable, 0, 0, 0, 0)


@pytest.mark.usefixtures("small_pages")
@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", [*LARGE, *DENSE])
def test_native_workspace(name, dtype, monkeypatch):
    def resident(field):
        return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    layer = (LARGE | DENSE)[name]
    for call, W in passes(layer, dtype):
        CPU.pool.release()
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = resident("VmRSS:")
        with chainer_deconv.using_backend("native"):
            result = call()
        assert resident("VmHWM:") - before - result.nbytes < 64 * 2**20 + 2 * W.nbytes
