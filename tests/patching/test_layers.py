"""One row for each layer around a convolution. Patched, it must do what stock does."""

import contextlib
import warnings
import weakref

import chainer
import chainer.functions as F
import numpy as np
import pytest
from reference import TOLERANCE, assert_close

import chainer_deconv
from chainer_deconv import devices
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine import dispatch, plans

MAP, VOLUME, ROWS = (3, 8, 18, 20), (2, 4, 7, 9, 10), (5, 40)
LABELS = np.random.default_rng(0).integers(-1, 8, (3, 18, 20), "i")


def averaged(**options):
    def layer(x, gamma, beta):
        mean, variance = (x.xp.ones(gamma.shape, gamma.dtype) for _ in range(2))
        y = F.batch_normalization(
            x, gamma, beta, running_mean=mean, running_var=variance, **options
        )
        return y, mean, variance

    return layer


def fixed(x, gamma, beta, mean, root):
    return F.fixed_batch_normalization(x, gamma, beta, mean, root * root + 1)


def segnet(x):
    pooled, indices = F.max_pooling_2d(x, 3, 2, 1, return_indices=True)
    return F.upsampling_2d(pooled, indices, 3, 2, 1, outsize=x.shape[2:]), indices


def dropout(x):
    np.random.seed(0)
    return F.dropout(x, 0.3), np.random.randint(10**6, size=1)


def entropy(labels=LABELS, class_weight=None, **options):
    return lambda x: F.softmax_cross_entropy(
        x, x.device.send(labels), class_weight=x.device.send(class_weight), **options
    )


def pad(mode, **options):
    return lambda x: F.pad(x, ((0, 0), (1, 0), (3, 2), (1, 4)), mode, **options)


# The layer, and the shapes of its inputs.
CASES = {
    "batch norm": (averaged(), MAP, [8], [8]),
    "batch norm, 3-D, decay": (averaged(decay=0.5, eps=0.1), VOLUME, [4], [4]),
    "batch norm, two axes of channels": (averaged(), MAP, [8, 18], [8, 18]),
    "batch norm, axis": (averaged(axis=(0, 1, 3)), MAP, [18], [18]),
    "fixed batch norm": (fixed, MAP, [8], [8], [8], [8]),
    "group norm": (lambda x, *others: F.group_normalization(x, 2, *others), VOLUME, [4], [4]),
    "layer norm": (F.layer_normalization, ROWS, [40], [40]),
    "linear": (F.linear, (5, 70), (64, 70), [64]),
    "relu": (F.relu, MAP),
    "leaky relu": (F.leaky_relu, MAP),
    "elu": (lambda x: F.elu(x, 0.7), MAP),
    "sigmoid": (F.sigmoid, MAP),
    "tanh": (F.tanh, MAP),
    "prelu": (F.prelu, MAP, [8]),
    "prelu, one slope": (F.prelu, MAP, []),
    "prelu, a slope for each unit": (F.prelu, ROWS, [40]),
    "add": (lambda a, b: a + b, MAP, MAP),
    "add, broadcast": (lambda a, b: a + b, [8, 1, 1], MAP),
    "add, three": (F.add, MAP, MAP, [20]),
    "subtract": (lambda a, b: a - b, MAP, MAP),
    "multiply, broadcast": (lambda a, b: a * b, MAP, [3, 8, 1, 1]),
    "divide": (lambda a, b: a / (b * b + 1), MAP, MAP),
    "constants": (lambda x: 2 - (x + 0.3) * 1.7, MAP),
    "dropout": (dropout, MAP),
    "max pooling": (lambda x: F.max_pooling_2d(x, 3, 2), MAP),
    "max pooling, 3-D": (lambda x: F.max_pooling_nd(x, (2, 3, 2), 2, (0, 1, 1), False), VOLUME),
    "max pooling and upsampling": (segnet, MAP),
    "average pooling": (lambda x: F.average_pooling_2d(x, (3, 2), (2, 1), 1), MAP),
    "average pooling, 3-D": (lambda x: F.average_pooling_nd(x, 3, 2, 1), VOLUME),
    "average pooling, inner": (lambda x: F.average_pooling_nd(x, 3, 2, 1, None), VOLUME),
    "unpooling": (lambda x: F.unpooling_2d(x, 2), MAP),
    "unpooling, outsize": (lambda x: F.unpooling_2d(x, 2, outsize=(36, 40)), MAP),
    "unpooling, overlap": (lambda x: F.unpooling_2d(x, 3, (2, 4), cover_all=False), MAP),
    "unpooling, 3-D": (lambda x: F.unpooling_nd(x, 3, 2, 1), VOLUME),
    "resize": (lambda x: F.resize_images(x, (41, 7)), MAP),
    "resize, centres": (lambda x: F.resize_images(x, (5, 47), align_corners=False), MAP),
    "resize, nearest": (lambda x: F.resize_images(x, (40, 13), mode="nearest"), MAP),
    "depth2space": (lambda x: F.depth2space(x, 2), MAP),
    "space2depth": (lambda x: F.space2depth(x, 2), MAP),
    "concat": (lambda *arrays: F.concat(arrays), MAP, (3, 2, 18, 20)),
    "concat, last axis": (lambda *arrays: F.concat(arrays, -1), MAP, MAP, MAP),
    "pad": (pad("constant", constant_values=2), MAP),
    **{f"pad, {mode}": (pad(mode), MAP) for mode in ("edge", "reflect", "symmetric")},
    "crop": (lambda x: x[1:, None, ..., 2:-3, ::-2], MAP),
    "softmax": (F.softmax, MAP),
    "softmax, axis": (lambda x: F.softmax(x, -2), MAP),
    "cross-entropy": (entropy(), MAP),
    "cross-entropy, by sample": (entropy(normalize=False, cache_score=False), MAP),
    "cross-entropy, by pixel": (entropy(LABELS + 1, reduce="no", ignore_label=8), MAP),
    "cross-entropy, weights": (entropy(class_weight=np.arange(8, dtype="f")), MAP),
    "absolute error": (F.mean_absolute_error, MAP, MAP),
    "squared error": (F.mean_squared_error, MAP, MAP),
}
every_case = pytest.mark.parametrize("name", CASES)
patched, stock = chainer_deconv.patch, contextlib.nullcontext


def draw(shapes, dtype, seed=0):
    """The same numbers for every dtype."""
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape).astype("e").astype(dtype) for shape in shapes]


def run(name, arrays, forward=stock, backward=stock, order=1, xp=np):
    """The outputs, and then the gradients."""
    inputs = [chainer.Variable(xp.array(array)) for array in arrays]
    with forward(), chainer.using_config("type_check", False):  # Resizing asks for float32.
        found = CASES[name][0](*inputs)
    y, *others = found if isinstance(found, tuple) else [found]
    gy = chainer.Variable(xp.asarray(*draw([y.shape], y.dtype, 1)))
    with backward(), chainer.using_config("type_check", False):
        gradients = chainer.grad([y], inputs, [gy], enable_double_backprop=order == 2)
        if order == 2:
            penalty = sum(F.sum(F.square(each)) for each in gradients)
            gradients = [g for g in chainer.grad([penalty], [*inputs, gy]) if g is not None]
    return chainer.backends.cuda.to_cpu([y.array, *others, *(each.array for each in gradients)])


@pytest.mark.parametrize("dtype", "efd")
@every_case
def test_values_and_gradients(kernels, caplog, name, dtype):
    caplog.set_level("INFO", "chainer_deconv")
    found = run(name, draw(CASES[name][1:], dtype), patched, patched)
    assert kernels and all("short" in line for line in caplog.messages)
    for result, wanted in zip(found, run(name, draw(CASES[name][1:], "d")), strict=True):
        assert result.dtype == (dtype if wanted.dtype.kind == "f" else wanted.dtype)
        assert_close(result, wanted, 3 * TOLERANCE[np.dtype(dtype).itemsize])


def check_repeated_calls(name, xp, kernels):
    """Later calls are served by what the first has planned."""

    def both_passes(arrays, xp):
        inputs = [chainer.Variable(xp.array(array)) for array in arrays]
        with chainer.using_config("type_check", False):
            found = CASES[name][0](*inputs)
            y, *others = found if isinstance(found, tuple) else [found]
            y.grad = xp.asarray(*draw([y.shape], y.dtype, 1))
            y.backward()
        return chainer.backends.cuda.to_cpu([y.array, *others, *(x.grad for x in inputs)])

    trials, found, dispatched = [draw(CASES[name][1:], "d", seed) for seed in (2, 3, 4)], [], []
    with patched():
        for arrays in trials:
            kernels.clear()
            with pytest.MonkeyPatch.context() as warm:
                if found[1:] and name != "dropout":
                    warm.setattr(dispatch, "run", None)
                found.append(both_passes(arrays, xp))
            dispatched.append(len(kernels))
    assert dispatched[0]
    for results, arrays in zip(found, trials, strict=True):
        for pair in zip(results, both_passes(arrays, np), strict=True):
            assert_close(*pair, 1e-11)
    return dispatched


@every_case
def test_repeated_calls(kernels, name):
    assert len({*check_repeated_calls(name, np, kernels)}) == 1


@every_case
def test_a_plan_keeps_no_array_alive(kernels, name):
    inputs = [chainer.Variable(array) for array in draw(CASES[name][1:], "f")]
    with patched():
        found = CASES[name][0](*inputs)
        y = found[0] if isinstance(found, tuple) else found
        y.grad = np.ones(y.shape, y.dtype)
        references = [weakref.ref(each) for each in (y.array, y.grad, *(x.array for x in inputs))]
        y.backward()
        del inputs, found, y
        assert not any(reference() is not None for reference in references)


# A GPU draws other random numbers, and leaves the others to Chainer.
ON_A_GPU = [name for name in CASES if name not in ("dropout", "linear") and "inner" not in name]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("name", ON_A_GPU)
def test_a_gpu_agrees_with_stock_on_the_cpu(kernels, caplog, name, dtype):
    caplog.set_level("INFO", "chainer_deconv")
    found = run(name, draw(CASES[name][1:], dtype), patched, patched, xp=devices.gpu(0).xp)
    assert kernels and not caplog.messages
    for result, wanted in zip(found, run(name, draw(CASES[name][1:], "d")), strict=True):
        assert result.dtype == (dtype if wanted.dtype.kind == "f" else "int32")
        assert_close(result, wanted, 3 * TOLERANCE[np.dtype(dtype).itemsize])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_A_GPU)
def test_repeated_calls_on_a_gpu(kernels, name):
    assert len({*check_repeated_calls(name, devices.gpu(0).xp, kernels)}) == 1


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("check", ["undone", "late", "penalty", "NaN"])
@pytest.mark.parametrize("name", ON_A_GPU)
def test_a_gpu_agrees_with_stock_there(kernels, name, check):
    # Some of Chainer's kernels compute in float32.
    arrays, order = draw(CASES[name][1:], "f"), 1 + (check == "penalty" and "entropy" not in name)
    if check == "NaN":
        arrays[0].flat[[3, 7]] = np.nan
    states = stock if check == "late" else patched, stock if check == "undone" else patched
    found = run(name, arrays, *states, order, devices.gpu(0).xp)
    wanted = run(name, arrays, stock, stock, order, devices.gpu(0).xp)
    for result, expected in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
        assert_close(np.nan_to_num(result), np.nan_to_num(expected), 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in ON_A_GPU if "entropy" not in name])
def test_a_warm_layer_never_waits_and_repeats_bitwise(kernels, name):
    """What waits for the GPU cannot be captured."""

    @chainer_deconv.captured
    def both_passes(*arrays):
        found = CASES[name][0](*(inputs := [chainer.Variable(array) for array in arrays]))
        y = found[0] if isinstance(found, tuple) else found
        return [y, *chainer.grad([y], inputs, [y])]

    arrays = [*map(devices.gpu(0).xp.asarray, draw(CASES[name][1:], "f"))]
    found = {tuple(each.array.tobytes() for each in both_passes(*arrays)) for _ in range(4)}
    assert len(found) == 1


@pytest.mark.parametrize("states", [(patched, stock), (stock, patched)], ids=["undone", "late"])
@every_case
def test_a_graph_outlives_a_change(kernels, name, states):
    arrays = draw(CASES[name][1:], "d")
    for pair in zip(run(name, arrays, *states), run(name, arrays), strict=True):
        assert_close(*pair, 1e-12)


# Chainer has no second derivative of its cross-entropy.
@pytest.mark.parametrize("name", [name for name in CASES if "entropy" not in name])
def test_gradient_penalty(kernels, name):
    arrays = draw(CASES[name][1:], "d")
    found, wanted = (run(name, arrays, state, state, order=2) for state in (patched, stock))
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair, 1e-10)
    if name in ("batch norm", "relu", "leaky relu"):
        assert any("gradient" in title for title in kernels)


@every_case
def test_nan_goes_where_it_does_in_stock(kernels, name):
    arrays = draw(CASES[name][1:], "f")
    arrays[0].flat[[3, 7]] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found, wanted = (run(name, arrays, state, state) for state in (patched, stock))
    for result, expected in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))


@every_case
def test_threads_change_no_bit(kernels, monkeypatch, name):
    # A longer last axis gives the threads something to share.
    longer = [[*shape[:-1], 1000] if shape == MAP else shape for shape in CASES[name][1:]]
    is_free = "entropy" not in name and name not in ("add, three", "concat", "unpooling, outsize")
    arrays, found = draw(longer if is_free else CASES[name][1:], "f"), []
    for threads in 1, 5:
        monkeypatch.setattr(native, "threads_for", lambda cycles, threads=threads: threads)
        plans.forget()
        found.append([each.tobytes() for each in run(name, arrays, patched, patched)])
    assert found[0] == found[1]


# A linear layer is a convolution, which that back end has.
@pytest.mark.parametrize("name", [name for name in CASES if name != "linear"])
def test_forcing_numpy_leaves_it_to_chainer(kernels, name):
    arrays = draw(CASES[name][1:], "f")
    with chainer_deconv.using_backend("numpy"):
        found = run(name, arrays, patched, patched)
    assert [each.tobytes() for each in found] == [each.tobytes() for each in run(name, arrays)]


X = np.ones(MAP, "f")
FAULTS = {
    "label": lambda: F.softmax_cross_entropy(X, LABELS + 1),
    "index": lambda: F.upsampling_2d(X, np.full(MAP, 4), 2),
    "kernel": lambda: F.max_pooling_2d(X, 30, cover_all=False),
    "stride": lambda: F.average_pooling_2d(X, 2, 0),
    "groups": lambda: F.group_normalization(X, 3, X[0, :, 0, 0], X[0, :, 0, 0]),
    "width": lambda: F.pad(X, -1, "constant"),
    "keyword": lambda: F.pad(X, 1, "edge", constant_values=1),
    "size": lambda: F.resize_images(X, (2.5, 3)),
    "shapes": lambda: F.concat([X, X[:1]]),
    "r": lambda: F.depth2space(X, 3),
}


@pytest.mark.parametrize("type_check", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_are_those_of_stock(kernels, fault, type_check):
    errors = []
    for state in stock, patched:
        try:
            with state(), chainer.using_config("type_check", type_check):
                FAULTS[fault]()
        except Exception as error:
            errors.append(repr(error))
    assert errors[0] == errors[1]


def test_cast(kernels):
    (x,) = draw([MAP], "f")
    with patched():
        y = F.cast(variable := chainer.Variable(x / 3), "float16")
        (gx,) = chainer.grad([y], [variable], [y])
    assert kernels == ["copy"] * 2 and (gx.dtype, y.dtype) == ("f", "e")
    assert (gx.array == (x / 3).astype("e")).all()


@pytest.mark.parametrize(("side", "is_ours"), [(2, False), (16, True)])
def test_a_large_pad_with_short_rows_stays_with_numpy(kernels, side, is_ours):
    with chainer_deconv.patch():
        y = F.pad(np.ones((4, 8, side, side), "f"), [(0, 0), (0, 0), (1, 1), (1, 1)], "constant")
    assert y.array.sum() == 32 * side**2 and bool(kernels) == is_ours
