"""What only the ``opencl`` back end has: device arrays, the choice of a device, and its limits."""

import concurrent.futures

import numpy as np
import pytest
import reference
from layers import TABLE, check_candidates, offered_by
from reference import Layer, assert_close

import chainer_deconv
from chainer_deconv import devices, ops
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.kernels import Limits
from chainer_deconv.devices.opencl import platforms

cl = pytest.importorskip("pyopencl")
to_device = pytest.importorskip("pyopencl.array").to_device
opencl = pytest.importorskip("chainer_deconv.devices.opencl.device")

pytestmark = pytest.mark.parametrize("backend", ["opencl"], indirect=True)

LAYER = TABLE["kernel 4, stride 2"]
LIMITS = {
    "large GPU": Limits(0, 1, 48 << 10, 48 << 10, 1024),
    "phone": Limits(0, 1, 16 << 10, 16 << 10, 192),
    "least": Limits(0, 1, 8 << 10, 8 << 10, 64),
}


@pytest.fixture
def device(backend):
    return opencl.serving(devices.CPU, Settings())


@pytest.fixture
def queue(device):
    return device.queue


@pytest.mark.parametrize("dtypes", ["fff", "eee", "efd"])
def test_device_arrays_stay_there(queue, monkeypatch, dtypes):
    arrays = [a.astype(t) for a, t in zip(LAYER.arrays(), dtypes + dtypes[0], strict=True)]
    x, W, b, gy = (to_device(queue, array) for array in arrays)
    steps = {"stride": 2, "pad": 1}
    with monkeypatch.context() as patched, chainer_deconv.using_backend(None):
        patched.delattr(cl, "enqueue_copy")
        results = [
            ops.deconvolution(x, W, b, **steps),
            ops.convolution(gy, W, **steps),
            ops.filter_gradient(x, gy, 4, **steps),
        ]
        assert "): opencl, " in chainer_deconv.explain(x, W, b, **steps)
    for result, expected in zip(results, reference.everything(LAYER, *arrays), strict=False):
        assert (result.queue, result.dtype) == (queue, x.dtype)
        assert_close(result, expected)


@pytest.mark.parametrize(
    "view",
    [lambda a: a[1:, 1:, 1:], lambda a: a[::-1, :, :, ::2], lambda a: a.transpose((0, 1, 3, 2))],
)
def test_views_on_the_device(queue, view):
    x, W = Layer((6, 6), 3, batch=3, c_in=4).arrays()[:2]
    W = W[: view(x).shape[1]]
    y = ops.deconvolution(view(to_device(queue, x)), to_device(queue, W), activation="relu")
    layer = Layer(view(x).shape[2:], 3, batch=len(view(x)), c_in=len(W))
    assert_close(y, reference.deconvolution(layer, view(x), W).clip(0))


@pytest.mark.gpu
def test_past_two_to_the_31(queue):
    # Every sample but the last is zero, and the last lies past the limit.
    last = Layer((128, 128), 2, 2, batch=1, c_in=2, c_out=16)
    x, W, b, gy = last.arrays("float16")
    whole_x, whole_gy = (np.zeros((2050, *array.shape[1:]), "e") for array in (x, gy))
    whole_x[-1:], whole_gy[-1:] = x, gy
    whole_x, whole_gy = to_device(queue, whole_x), to_device(queue, whole_gy)
    filters = to_device(queue, W)
    results = [
        ops.deconvolution(whole_x, filters, to_device(queue, b), 2)[-1:],
        ops.convolution(whole_gy, filters, stride=2)[-1:],
        ops.filter_gradient(whole_x, whole_gy, 2, 2),
    ]
    for result, expected in zip(results, reference.everything(last, x, W, b, gy), strict=False):
        assert_close(result, expected)


def test_empty_device_arrays(queue):
    x, W, b = (to_device(queue, np.ones(s, "f")) for s in [(2, 0, 3), (0, 2, 1), 2])
    assert (ops.deconvolution(x, W, b).get() == np.ones((2, 2, 3))).all()


def test_the_allocator_and_other_queues(queue):
    sizes, other = [], cl.CommandQueue(queue.context)

    def allocator(size):
        sizes.append(size)
        return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)

    x, W, b, _ = LAYER.arrays()
    late = to_device(other, W / 2) * np.float32(2)
    other.flush()
    y = ops.deconvolution(to_device(queue, x, allocator), late, to_device(queue, b), 2, 1)
    assert y.nbytes in sizes
    assert_close(y, reference.deconvolution(LAYER, x, W, b))


def test_threads(queue):
    x, W, b, _ = LAYER.arrays()

    def work(scale):
        with chainer_deconv.using_backend("opencl"):
            y = ops.deconvolution(x * scale, W, b, 2, 1)
        assert_close(y, reference.deconvolution(LAYER, x * scale, W, b))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))


def test_mixed_arrays(queue):
    host = np.ones((1, 1, 2), "f")
    x, elsewhere = to_device(queue, host), cl.CommandQueue(cl.Context([queue.device]))
    for W, message in [
        (host, r"W is on the CPU \(NumPy\) but x is on .* \(PyOpenCL\)"),
        (to_device(elsewhere, host), "in one context"),
        (x.with_queue(None), "that has a queue"),
    ]:
        with pytest.raises(TypeError, match=message):
            ops.deconvolution(x, W)
    with chainer_deconv.using_backend("numpy"), pytest.raises(ValueError, match="use opencl"):
        ops.deconvolution(x, x)
    with pytest.raises(TypeError, match="x is a PyOpenCL array"):
        chainer_deconv.deconvolution_nd(x, x)


def test_choice_of_device(backend, monkeypatch):
    x, last = np.ones((1, 1, 2), "f"), platforms.all_devices()[-1]
    for wanted in len(platforms.all_devices()) - 1, last.name[2:].upper():
        with chainer_deconv.using_backend("opencl", device=wanted):
            assert f" on {last.name};" in chainer_deconv.explain(x, x)
    monkeypatch.setenv("CHAINER_DECONV_OPENCL_DEVICE", "abacus")
    with pytest.raises(ValueError, match=r"device='abacus'.*there are 0 \("):
        ops.deconvolution(x, x)
    for name, wanted in ("opencl", -1), ("numpy", 0):
        with pytest.raises(ValueError, match=f"device={wanted}"):
            chainer_deconv.using_backend(name, device=wanted).__enter__()


@pytest.mark.parametrize("dtype", ["float64", "longdouble"])
def test_types_that_the_device_lacks(backend, monkeypatch, dtype):
    monkeypatch.setattr(platforms, "has_float64", lambda device: False)
    with pytest.raises(RuntimeError, match=r"has no float\d+: convert"):
        ops.deconvolution(np.ones((1, 1, 2), dtype), np.ones((1, 1, 2), "f"))


def test_big_endian_host_arrays(backend):
    x, W, b, _ = LAYER.arrays(">f4")
    assert_close(ops.deconvolution(x, W, b, 2, 1), reference.deconvolution(LAYER, x, W, b))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize(
    "layer",
    [
        Layer((20, 15), 3, 2, 1, c_in=130, c_out=30),
        Layer((33, 9), 3, 1, 1, c_in=60, c_out=28),
        Layer((40, 30), 4, 2, 1, c_in=9, c_out=3, batch=8),
    ],
)
def test_tiles_for_other_devices(backend, device, monkeypatch, limits, layer):
    limits = LIMITS[limits]
    monkeypatch.setattr(device, "limits", limits)
    build = opencl.kernel

    def checked(code, name, queue, threads):
        kernel = build(code, name, queue, threads)
        used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, queue.device)
        assert threads <= limits.threads and used <= limits.shared_per_block + 64
        return kernel

    monkeypatch.setattr(opencl, "kernel", checked)

    assert all(check_candidates(backend, layer, "float32", offered_by("opencl"), 2))
