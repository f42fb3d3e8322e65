"""Old GPUs and ROCm, with NumPy standing in for CuPy."""

import types

import numpy as np
import pytest
import reference
from layers import TABLE, problem
from reference import assert_close

from chainer_deconv.compat.repairs import With
from chainer_deconv.core.errors import Refusal
from chainer_deconv.devices.cuda import cudnn
from chainer_deconv.devices.cuda import device as cuda
from chainer_deconv.engine import backends, dispatch
from chainer_deconv.operators import channel_sum, convolution

NVRTC = {12: (50, 60, 61, 70, 75, 80, 90), 13: (75, 80, 90)}


@pytest.fixture
def gpu(monkeypatch):
    def install(major, minor, toolkit=13, is_hip=False):
        facts = {"name": b"GPU", "major": major, "minor": minor, "totalGlobalMem": 2**34}
        facts |= {"multiProcessorCount": 80, "sharedMemPerMultiprocessor": 96 << 10}
        facts |= {} if is_hip else {"sharedMemPerBlockOptin": 96 << 10}
        runtime = types.SimpleNamespace(
            is_hip=is_hip,
            getDeviceProperties=lambda index: facts,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            driverGetVersion=lambda: 13000,
        )
        nvrtc = types.SimpleNamespace(getSupportedArchs=lambda: NVRTC[toolkit])
        library = With(np, cuda=types.SimpleNamespace(runtime=runtime, nvrtc=nvrtc))
        device = cuda.Gpu(0)
        monkeypatch.setattr(cuda, "_cupy", lambda: library)
        monkeypatch.setattr(cuda, "gpu", lambda index: device)
        monkeypatch.setattr(backends, "_fault", backends._fault.__wrapped__)
        monkeypatch.setattr(cudnn, "frontend", cudnn.frontend.__wrapped__)
        return device

    return install


def test_cuda_13_cannot_compile_for_a_v100(gpu):
    gpu(7, 0)
    with pytest.raises(Refusal, match=r"broken: .* 7.5 and up, but the GPU has 7.0.*\[cuda12\]"):
        backends.require("cupy")


def test_cuda_12_can(gpu):
    gpu(7, 0, toolkit=12)
    assert "compute capability 7.0" in cuda.describe()


@pytest.mark.parametrize(("version", "works"), [(91002, True), (91900, False)])
def test_cudnn_on_a_gtx_1080(gpu, monkeypatch, version, works):
    device = gpu(6, 1, toolkit=12)
    library = types.SimpleNamespace(backend_version=lambda: version, create_handle=lambda: "handle")
    monkeypatch.setattr(cudnn, "frontend", lambda: library)
    if works:
        assert cudnn.handle(device) == "handle"
    else:
        with pytest.raises(Refusal, match=r"dropped compute capability 6.1.*\[cuda12\]"):
            cudnn.handle(device)


def test_rocm_runs_the_methods_of_the_array_library(gpu):
    device, layer = gpu(9, 4, is_hip=True), TABLE["kernel 4, stride 2"]
    x, W, _, _ = layer.arrays()
    assert "only the columns method" in cuda.describe()
    (y,) = dispatch.run(convolution.OPERATOR, problem(layer)._replace(device=device), (x, W), (1,))
    assert_close(y, reference.deconvolution(layer, x, W))
    task = channel_sum.Problem(x.shape, (x.dtype,) * 2, device)
    assert_close(dispatch.run(channel_sum.OPERATOR, task, (x,))[0], x.sum((0, 2, 3), float))
