"""What each repair mends. Every value here holds on NumPy 1.23 and 2 alike."""

import json
import re
import types
from pathlib import Path

import chainer
import chainer.functions as F
import h5py
import numpy as np
import pytest
from chainer import optimizer_hooks
from pytest import approx

from chainer_deconv.compat import repairs

MANY = 2**16  # the least power of two that float16 cannot hold


@pytest.fixture(params=["@numpy", pytest.param("@cupy:0", marks=pytest.mark.gpu)])
def xp(request):
    return chainer.get_device(request.param).xp


def value_and_gradient(function, x, *others, scale=1024):
    x = chainer.Variable(x)
    y = function(x, *others)
    F.sum(y).backward(loss_scale=scale)
    assert y.dtype == x.grad.dtype == x.dtype
    return float(y.array.ravel()[0]), float(x.grad.ravel()[0]) / scale


def test_the_docs_list_every_repair():
    import onnx_chainer  # noqa: F401

    steps = [step for steps in repairs.AFTER_IMPORT.values() for step in steps]
    steps += [step for steps in repairs.STAND_INS.values() for step in steps.values()]
    names = {step.__name__.lstrip("_") for step in (*steps, *repairs.INSTEAD_OF_IMPORT.values())}
    page = (Path(__file__).parents[2] / "docs/repairs.rst").read_text()
    assert set(re.findall(r"^   \* - ``(\w+)``$", page, re.MULTILINE)) == names
    assert not repairs.skipped


def test_mean_squared_error(xp):
    x, t = xp.full((256, 256), 0.25, "e"), xp.zeros((256, 256), "e")
    assert value_and_gradient(F.mean_squared_error, x, t) == (0.0625, 0.5 / MANY)


def test_hinge(xp):
    x, t = xp.full((MANY, 1), 0.75, "e"), xp.zeros(MANY, "i")
    assert value_and_gradient(F.hinge, x, t) == (0.25, -1 / MANY)


def test_triplet(xp):
    assert float(F.triplet(*xp.zeros((3, MANY, 1), "e"), 0.25).array) == 0.25


def test_covariances(xp):
    h = xp.tile(xp.array([[0.5, 0.5], [-0.5, -0.5]], "e"), (MANY // 2, 1))
    assert float(F.cross_covariance(h, h).array) == 0.125
    assert value_and_gradient(F.decov, h) == (0.0625, 0.25 / MANY)


@pytest.mark.parametrize("pool", [F.average_pooling_2d, F.average_pooling_nd])
def test_gradient_of_global_pooling(xp, pool):
    assert value_and_gradient(pool, xp.ones((1, 1, 256, 256), "e"), 256)[1] == 1 / MANY


def test_cross_entropy_of_many_soft_labels(xp):
    x, t = xp.zeros((2, 1, 2, 1000, 1000), "e")
    t[:, 1] = 1
    x = chainer.Variable(x)
    with np.errstate(over="ignore"):  # The loss itself has never fitted.
        F.softmax_cross_entropy(x, t).backward(loss_scale=1024)
    assert float(x.grad[0, 0, 0, 0]) == approx(0.5 * 1024 / 1e6, rel=2e-3)


def updated(xp, values, gradients, hook):
    link = chainer.Link()
    with link.init_scope():
        for index, (value, gradient) in enumerate(zip(values, gradients, strict=True)):
            setattr(link, f"p{index}", chainer.Parameter(xp.full(1, value, "e")))
            getattr(link, f"p{index}").grad = xp.full(1, gradient, "e")
    optimizer = chainer.optimizers.SGD(1).setup(link)
    optimizer.add_hook(hook)
    optimizer.update()
    return [float(each.array[0]) for each in link.params()]


@pytest.mark.parametrize("gradient", [200, 2000])
def test_gradient_clipping(xp, gradient):
    found = updated(xp, [0, 0], [gradient] * 2, optimizer_hooks.GradientClipping(1))
    assert found == approx([-(0.5**0.5)] * 2, rel=1e-3)


def test_lars(xp):
    assert updated(xp, [1, 64], [0, 2**-12], optimizer_hooks.GradientLARS()) == approx(
        [1, 0], abs=0.1
    )


def test_large_loss_scale(xp):
    link = chainer.links.Parameter(xp.zeros(1, "e"))
    optimizer = chainer.optimizers.SGD(1).setup(link)
    optimizer.set_loss_scale(2**17)
    optimizer.update(lambda: F.sum(F.cast(link.W, "f")) / 8)
    assert link.W.array.tolist() == [-0.125]


def test_division_by_a_narrow_scalar(xp):
    assert float((chainer.Variable(xp.ones(())) / np.float16(3)).array) == 1 / 3


@pytest.mark.parametrize(("value", "dtype"), [(0.9, "e"), (0.9, "f"), (200, "u1"), (50_000, "i")])
def test_summaries(xp, value, dtype):
    summary, values = chainer.DictSummary(), [xp.array(each, dtype) for each in (value, 0)]
    for each in values * 2500:
        summary.add({"loss": each, "weighted": (each, xp.ones((), dtype))})
    found = [float(summary.make_statistics()[key]) for key in ("loss", "weighted", "loss.std")]
    assert found == approx([float(values[0]) / 2] * 3)


def test_means_go_into_json():
    summary = chainer.DictSummary()
    summary.add({"loss": chainer.Variable(np.array(0.5, "f"))})
    assert json.dumps(summary.compute_mean()) == '{"loss": 0.5}'


def test_micro_average(xp):
    calls = iter(range(2999, -1, -1))
    extension = chainer.training.extensions.MicroAverage(
        "a", "b", "mean", lambda _: not next(calls)
    )
    trainer = types.SimpleNamespace(observation={"a": xp.ones((), "e"), "b": xp.array(4, "u1")})
    with (reporter := chainer.Reporter()):
        for _ in range(3000):
            extension(trainer)
    assert float(reporter.observation["mean"]) == 0.25


def test_categorical(xp):
    distribution = chainer.distributions.Categorical(xp.array([[0.25, 0.75], [0.5, 0.5]]))
    assert F.exp(distribution.log_prob(xp.array([1, 0]))).array.tolist() == approx([0.75, 0.5])


def test_padding_wraps_around(xp):
    batch = [xp.ones(2, "u1"), xp.ones(1, "u1")]
    assert chainer.dataset.concat_examples(batch, padding=-1).tolist() == [[1, 1], [1, 255]]
    assert F.pad_sequence(batch, padding=-1).array.tolist() == [[1, 1], [1, 255]]


@pytest.mark.parametrize(("mode", "row"), [("bilinear", [0, 1, 2, 3]), ("nearest", [0, 0, 3, 3])])
def test_resize_images(xp, mode, row):
    x = chainer.Variable(xp.array([[[[0, 3]]]], "f"))
    y = F.resize_images(x, (1, 4), mode=mode)
    F.sum(y).backward()
    assert (y.array.ravel().tolist(), x.grad.ravel().tolist()) == (approx(row), approx([2, 2]))


def test_a_repaired_function_keeps_its_module():
    function = F.array.resize_images.compute_indices_and_weights
    assert function.__module__ == function.__globals__["__name__"] == F.resize_images.__module__
    assert "__builtins__" in function.__globals__


def test_as_strided_backward():
    x = chainer.Variable(np.arange(3, dtype="f"))
    F.sum(F.as_strided(x, (2, 2), (1, 1), 0)).backward()
    assert x.grad.tolist() == [1, 2, 1]


def test_stock_deconvolution_as_first_layer():
    link = chainer.links.Deconvolution2D(1, 1, 2)
    link.cleargrads()
    F.sum(link(np.ones((1, 1, 3, 3), "f"))).backward()
    assert (link.W.grad == 9).all()


def test_debug_print():
    assert "- device: CPU\n" in chainer.Variable(np.ones(1)).debug_print()


def test_text_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "state.h5", "w") as file:
        file["theirs"], file["fixed"] = "up", np.bytes_("up")
        save, load = (
            kind(file)
            for kind in (chainer.serializers.HDF5Serializer, chainer.serializers.HDF5Deserializer)
        )
        for key, value in {"ours": "größer", "number": 3, "nothing": None}.items():
            assert save(key, value) == load(key, value) == value
        assert load("theirs", "") == load("fixed", "") == load("theirs", None) == "up"
        load.strict = False
        assert load("absent", "default") == "default"
