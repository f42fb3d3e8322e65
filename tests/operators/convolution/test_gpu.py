"""What only a GPU can show."""

import concurrent.futures
import re
import subprocess
import sys
from pathlib import Path

import chainer
import numpy as np
import pytest
import reference
from chainer.backends.cuda import cupy
from gpus import DEVICES
from layers import TABLE, check_candidates, check_layer, forward_backward, offered_by
from reference import Layer, assert_close

import chainer_deconv
import chainer_deconv.functions as F
from chainer_deconv import ops
from chainer_deconv.core import settings
from chainer_deconv.engine import tuning
from chainer_deconv.operators.convolution.cuda import planning

pytestmark = pytest.mark.gpu
prefer_cudnn = pytest.mark.parametrize("backend", ["cudnn"], indirect=True)

DENSE = Layer((16, 16), 4, 2, 1, batch=8, c_in=64, c_out=64)


def on_gpu(layer, dtype="float32"):
    return [cupy.asarray(array) for array in layer.arrays(dtype)]


def chosen(layer, dtype="float32"):
    """The back end of each pass."""
    text = chainer_deconv.explain(*on_gpu(layer, dtype)[:3], **layer.options)
    return re.findall(r"^\S.*\): (\w+), ", text, re.MULTILINE)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_autotune_searches_each_pass_once(backend, monkeypatch, no_rankings, dtype):
    searches, rank = [], tuning.rank
    monkeypatch.setattr(
        tuning, "rank", lambda *given: searches.append(rank(*given)) or searches[-1]
    )
    with chainer.using_config("autotune", True):
        for _ in range(2):
            check_layer(backend, DENSE, dtype)
        assert " ms " in chainer_deconv.explain(*on_gpu(DENSE, dtype)[:3], **DENSE.options)
    assert len(searches) == 3
    assert all(timing.seconds < 1 for timings in searches for timing in timings)


@prefer_cudnn
def test_use_cudnn(backend):
    assert chosen(DENSE) == chosen(TABLE["1-D"]) == ["cudnn"] * 3
    with chainer.using_config("use_cudnn", "never"):
        assert chosen(DENSE) == ["cupy"] * 3


@prefer_cudnn
def test_what_cudnn_refuses_goes_to_cupy_unless_forced(backend):
    layer = TABLE["4-D, groups"]
    assert chosen(layer) == ["cupy"] * 3
    with chainer_deconv.using_backend("cudnn"), pytest.raises(RuntimeError, match="at most 3"):
        ops.deconvolution(*on_gpu(layer)[:3], **layer.options)


def test_tf32_only_when_asked(backend):
    layer = Layer((32, 32), 3, 1, 1, batch=8, c_in=128, c_out=128)
    x, W, _, _ = on_gpu(layer)
    exact = ops.deconvolution(x.astype(float), W.astype(float), pad=1)
    errors = {}
    for setting in "auto", "always":
        with chainer.using_config("use_cudnn_tensor_core", setting):
            errors[setting] = abs(ops.deconvolution(x, W, pad=1) - exact).max() / abs(exact).max()
    assert errors["auto"] < 1e-5 < errors["always"] < 2e-3


@prefer_cudnn
@pytest.mark.parametrize("limit", [0, 4096])
def test_workspace_limit(backend, monkeypatch, limit):
    sizes, alloc = [], cupy.cuda.alloc
    monkeypatch.setattr(cupy.cuda, "alloc", lambda size: sizes.append(size) or alloc(size))
    monkeypatch.setattr(settings, "workspace_limit", None)
    x, W, _, gy = on_gpu(DENSE, "float16")

    def passes():
        ops.deconvolution(x, W, None, 2, 1), ops.convolution(gy, W, None, 2, 1)
        ops.filter_gradient(x, gy, 4, 2, 1)

    with chainer_deconv.using_backend("cudnn"):
        passes()
        assert max(sizes) > limit
        sizes.clear()
        chainer.cuda.set_max_workspace_size(limit)
        passes()
    assert max(sizes) <= limit


def test_no_memory_for_a_workspace(backend, monkeypatch):
    def exhausted(size):
        raise cupy.cuda.memory.OutOfMemoryError(size, 0)

    monkeypatch.setattr(cupy.cuda, "alloc", exhausted)
    y = ops.deconvolution(*on_gpu(DENSE)[:3], **DENSE.options)
    assert_close(y, reference.deconvolution(DENSE, *DENSE.arrays()[:3]))
    with chainer_deconv.using_backend("cudnn"), pytest.raises(MemoryError):
        ops.deconvolution(*on_gpu(DENSE)[:3], **DENSE.options)


def test_threads_on_their_own_streams(backend):
    expected = reference.everything(DENSE, *DENSE.arrays())
    forced = settings.backend()

    def work(scale):
        with cupy.cuda.Stream(non_blocking=True), chainer_deconv.using_backend(forced):
            x, W, b, gy = on_gpu(DENSE)
            for _ in range(5):
                # Delay the stream, so that work on any other would read x too early.
                late = x * (cupy.ones(1 << 26, "f").sum(dtype=float) * scale / (1 << 26)).astype(
                    "f"
                )
                assert_close(
                    forward_backward(late, W, b, gy, **DENSE.options)[2], scale * expected[2]
                )

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 4, 8]))


@pytest.mark.parametrize("function", [ops.deconvolution, F.deconvolution_nd, F.convolution_nd])
def test_mixed_arrays(function):
    x = np.ones((1, 1, 2), "f")
    with pytest.raises(TypeError, match=r"W is on GPU 0 \(CuPy\) but x is on the CPU"):
        function(x, cupy.asarray(x))


def test_arrays_on_another_gpu():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x, W, b, _ = on_gpu(DENSE)
    y = ops.deconvolution(x, W, b, **DENSE.options)
    assert y.device.id == 1
    assert_close(y, reference.deconvolution(DENSE, *DENSE.arrays()[:3]))
    with pytest.raises(ValueError, match="W is on GPU 0"):
        ops.deconvolution(x, on_gpu(DENSE)[1])


def test_huge_sample_in_bounded_workspace(backend):
    x, W = cupy.ones((1, 1, 256, 256, 256), "f"), cupy.ones((1, 2, 5, 5, 5), "f")
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = ops.deconvolution(x, W)
    overlap = cupy.asarray(np.convolve(np.ones(256), np.ones(5)), "f")
    assert (y == overlap[:, None, None] * overlap[:, None] * overlap).all()
    assert pool.total_bytes() - y.nbytes <= 6 * backend.device.block_bytes


def test_past_two_to_the_31(backend):
    # Every sample but the last is zero, and the last lies past the limit.
    last = Layer((128, 128), 2, 2, batch=1, c_in=2, c_out=16)
    x, W, b, gy = on_gpu(last, "float16")
    whole_x, whole_gy = (cupy.zeros((2050, *array.shape[1:]), "e") for array in (x, gy))
    whole_x[-1:], whole_gy[-1:] = x, gy
    assert whole_gy[:-1].size > 2**31
    y, gx, gW, gb = forward_backward(whole_x, W, b, whole_gy, **last.options)
    expected = reference.everything(last, *last.arrays("float16"))
    for result, wanted in zip((y[-1:], gx[-1:], gW, gb), expected, strict=True):
        assert_close(result, wanted)
    assert (y[:-1:64] == b[:, None, None]).all()


@pytest.mark.parametrize("name", ["kernel 4, stride 2", "depthwise", "4-D, groups"])
def test_a_warm_call_can_be_captured(backend, name):
    # Capture fails on any wait for the GPU, so this also shows that there is none.
    layer, stream = TABLE[name], cupy.cuda.Stream(non_blocking=True)
    with stream:
        x, W, b, gy = on_gpu(layer)
        forward_backward(x, W, b, gy, **layer.options)
        stream.begin_capture()
        results = forward_backward(x, W, b, gy, **layer.options)
        graph = stream.end_capture()
        fresh = layer.arrays(seed=1)
        for array, values in zip((x, W, b, gy), fresh, strict=True):
            array.set(values)
        graph.launch()
        for result, expected in zip(results, reference.everything(layer, *fresh), strict=True):
            assert_close(result, expected)


def test_deterministic_across_processes():
    code = """
import hashlib, sys, chainer_deconv, chainer, cupy
sys.path.insert(0, sys.argv[1])
from layers import Layer, forward_backward
chainer.config.cudnn_deterministic = chainer.config.autotune = True
layer = Layer((16, 16), 4, 2, 1, batch=32, c_in=64, c_out=64)
results = forward_backward(*map(cupy.asarray, layer.arrays()), **layer.options)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""
    command = [sys.executable, "-c", code, Path(reference.__file__).parent]
    assert subprocess.check_output(command) == subprocess.check_output(command)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["kernel 4, stride 2", "3-D", "large kernel", "groups"])
@pytest.mark.parametrize("backend", ["cupy"], indirect=True)
def test_kernels_for_older_gpus(backend, name, dtype, monkeypatch):
    if backend.device.limits.capability < 80:
        pytest.skip("needs tensor cores of compute capability 8.0")
    options = planning.options
    monkeypatch.setattr(
        planning, "options", lambda *given: options(*given[:2], DEVICES["RTX 3060"])
    )
    assert min(check_candidates(backend, TABLE[name], dtype, offered_by("cupy"))) > 2
