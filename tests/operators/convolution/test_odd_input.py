"""Input that goes wrong in other implementations, and must work here."""

import itertools

import chainer
import numpy as np
import pytest
import reference
from layers import TABLE, check_layer, forward_backward
from reference import Layer, assert_close

import chainer_deconv.functions as F
from chainer_deconv import ops

on_cpu = pytest.mark.parametrize("backend", ["native", "numpy"], indirect=True)


@pytest.mark.parametrize("extra", list(itertools.product(range(-2, 3), (-1, 1))))
@pytest.mark.one_in(5)
def test_every_allowed_outsize(backend, extra):
    check_layer(backend, Layer((3, 4), (4, 3), (3, 2), 1, extra=extra))


@pytest.mark.parametrize(
    ("kernel", "stride", "dilate", "before"),
    [(2, 1, 1, 0), (3, 1, 1, 1), (3, 2, 1, 0), (4, 2, 1, 1), (2, 3, 1, 0), (3, 2, 3, 2)],
)
@pytest.mark.one_in(3)
def test_same_padding(backend, kernel, stride, dilate, before):
    after = dilate * (kernel - 1) + 1 - stride - before
    layer = Layer((3,), kernel, stride, ((before, after),), dilate)
    x, W, b, y = layer.arrays()
    options = {"stride": stride, "pad": "same", "dilate": dilate}
    assert layer.outsize == (3 * stride,)
    result = ops.deconvolution(*backend.send(x, W, b), **options)
    assert_close(result, reference.deconvolution(layer, x, W, b))
    assert_close(
        ops.convolution(*backend.send(y, W), **options), reference.convolution(layer, y, W)
    )


@pytest.mark.parametrize(("stride", "dilate", "padding"), [(2, 1, 1), (1, 3, 2), (2, 4, 3)])
@pytest.mark.one_in(2)
def test_output_padding(backend, stride, dilate, padding):
    layer = Layer((4, 3), 3, stride, 1, dilate, extra=padding)
    x, W, _, y = arrays = layer.arrays()
    options = {"stride": stride, "pad": 1, "dilate": dilate}
    results = forward_backward(*backend.send(*arrays), output_padding=padding, **options)
    results.append(ops.filter_gradient(*backend.send(x, y), W.shape[2:], **options))
    expected = reference.everything(layer, *arrays)
    for result, wanted in zip(results, [*expected, expected[2]], strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("empty", [{"batch": 0}, {"c_in": 0}, {"c_out": 0}, {"size": (0, 5)}])
def test_empty_arrays(backend, empty):
    backend.xp.full(108, np.nan, "f")  # Leave stale memory to be found.
    sizes = {"size": (4, 5), "c_in": 4, "c_out": 3, **empty}
    check_layer(backend, Layer(kernel=3, stride=2, **sizes))


def test_float16_is_summed_in_float32(backend):
    x, W = backend.send(np.array([[[300, 300]]], "e"), np.array([[[300, -300]]], "e"))
    assert ops.deconvolution(x, W, pad=1).tolist() == [[[0]]]
    ones, b, gy = backend.send(
        np.ones((1, 1, 3000), "e"), np.zeros(1, "e"), np.ones((1, 1, 5999), "e")
    )
    y, gx, gW, _ = forward_backward(ones, ones, b, gy)
    assert y.max() == gx.min() == gW.min() == 3000
    for shape in (1, 1, 3000), (3000, 1, 1):
        many = ones.reshape(shape)
        assert forward_backward(many, ones[:, :, :1], b, many)[3].tolist() == [3000]


def check_dtypes(backend, dtypes):
    layer = TABLE["groups"]
    dtypes = [np.dtype(dtype) for dtype in (*dtypes, dtypes[0])]
    arrays = [array.astype(dtype) for array, dtype in zip(layer.arrays(float), dtypes, strict=True)]
    results = forward_backward(*backend.send(*arrays), **layer.options)
    assert [result.dtype for result in results] == [dtypes[0], *dtypes[:3]]
    for result, expected in zip(results, reference.everything(layer, *arrays), strict=True):
        least = min(result.itemsize, max(dtypes[0].itemsize, 4))
        assert_close(result, expected, reference.TOLERANCE[least])


@pytest.mark.parametrize("dtypes", ["efd", "fed", "dfe", "ffe", "eef", "fdf"])
def test_mixed_dtypes(backend, dtypes):
    check_dtypes(backend, dtypes)


@on_cpu
@pytest.mark.parametrize("dtypes", ["ggg", "fgd", [">f4"] * 3, [">f2", "<f4", ">f8"]])
def test_longdouble_and_big_endian(backend, dtypes):
    check_dtypes(backend, dtypes)


def offset(xp, array):
    return xp.concatenate([array.ravel()[:1], array.ravel()])[1:].reshape(array.shape)


VIEWS = {
    "negative strides": lambda xp, array: xp.flip(xp.flip(array).copy()),
    "Fortran order": lambda xp, array: xp.asfortranarray(array),
    "broadcast": lambda xp, array: xp.broadcast_to(array[:1], array.shape),
    "every other": lambda xp, array: xp.repeat(array, 2, -1)[..., ::2],
    "offset": offset,
    "moved axes": lambda xp, array: xp.moveaxis(xp.moveaxis(array, 0, -1).copy(), -1, 0),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layer", [TABLE["groups"], Layer((1, 6), (1, 3), 2, batch=1, c_in=1)])
@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view, layer, dtype):
    views = [VIEWS[view](backend.xp, array) for array in backend.send(*layer.arrays(dtype))]
    before = [np.array(array.tolist()) for array in views]
    results = forward_backward(*views, **layer.options)
    for result, expected in zip(results, reference.everything(layer, *before), strict=True):
        assert result.flags.c_contiguous
        assert_close(result, expected)
    assert [array.tolist() for array in views] == [array.tolist() for array in before]


@on_cpu
def test_unaligned_and_read_only(backend):
    layer = TABLE["groups"]
    arrays = layer.arrays()
    odd = [np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape) for a in arrays]
    assert not any(array.flags.aligned or array.flags.writeable for array in odd)
    results = forward_backward(*odd, **layer.options)
    for result, expected in zip(results, reference.everything(layer, *arrays), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize("form", [list, np.array, lambda pair: np.int32(pair[0]), min])
def test_forms_of_arguments(form):
    layer = Layer((4, 4), 3, 2, 1, dilate=2, extra=1)
    x, W, _, y = layer.arrays()
    options = {"stride": form((2, 2)), "pad": form((1, 1)), "dilate": form((2, 2))}
    result = F.deconvolution_nd(x, W, outsize=form((10, 10)), groups=np.int8(1), **options)
    assert_close(result.array, reference.deconvolution(layer, x, W))
    result = ops.filter_gradient(x, y, form((3, 3)), **options)
    assert_close(result, reference.filter_gradient(layer, x, y))


def test_float32_is_not_tf32(backend):
    x = Layer((4, 4), 1, batch=1, c_in=16).arrays()[0]
    identity = np.eye(16, dtype="f").reshape(16, 16, 1, 1)
    assert_close(ops.deconvolution(*backend.send(x, identity)), x, 2e-7)


@pytest.mark.parametrize("name", ["dilated", "3-D, stride 1, groups", "kernel 4, stride 2"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.one_in(6)
def test_deterministic(backend, name, dtype):
    layer = TABLE[name]
    arrays = backend.send(*layer.arrays(dtype))
    with chainer.using_config("cudnn_deterministic", True):
        check_layer(backend, layer, dtype)
        runs = [forward_backward(*arrays, **layer.options) for _ in range(3)]
    assert len({b"".join(result.tobytes() for result in run) for run in runs}) == 1


@pytest.mark.parametrize(("batch", "groups"), [(70_000, 1), (700, 100)])
def test_past_the_grid_limit(backend, batch, groups):
    check_layer(backend, Layer((2, 1), 2, 2, batch=batch, c_in=groups, c_out=groups, groups=groups))


def test_vast_stride(backend):
    check_layer(backend, Layer((1, 3), 3, (10**9, 2)))
    check_layer(backend, Layer((3,), 3, 10**9, 10**9))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("channels", [1, 2, 4, 8, 16, 32])
@pytest.mark.one_in(8)
def test_nan_stays_in_its_sample_and_group(backend, channels, poison, dtype):
    layer = Layer((8, 8), 4, 2, 1, batch=3, c_in=8 * channels, c_out=8 * channels, groups=8)
    x, W, b, gy = layer.arrays(dtype)
    x[1, 2 * channels, -1, -1] = gy[1, 2 * channels, 0, 0] = poison
    with np.errstate(invalid="ignore"):
        y, gx, gW, _ = forward_backward(*backend.send(x, W, b, gy), **layer.options)
    for result in y, gx:
        spoilt = ~backend.xp.isfinite(result).reshape(3, 8, -1).all(2)
        assert np.argwhere(spoilt.tolist()).tolist() == [[1, 2]]
    spoilt = ~backend.xp.isfinite(gW).reshape(8, -1).all(1)
    assert np.flatnonzero(spoilt.tolist()).tolist() == [2]
