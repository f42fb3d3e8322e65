"""The kernels of softmax and its cross-entropy, against their definitions in float64."""

import numpy as np
import pytest
from reference import assert_close, scattered

from chainer_deconv.operators import softmax
from chainer_deconv.operators.softmax import cuda

pytestmark = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes(backend, level, seed):
    random, dtype = np.random.default_rng(seed), "efd"[seed % 3]
    shape = (
        random.integers(1, 4),
        random.choice([2, 3, 21, 300]),
        random.integers(1, [700, 5][seed % 5 // 3]),
    )
    x, gy = (scattered(random, shape, dtype) for _ in range(2))
    x += 200  # Its exponential would overflow.
    labels = random.integers(-1, min(shape[1], 100), shape[::2]).astype(f"i{2 ** (seed % 4)}")
    weights = random.uniform(1, 2, shape[1]) if seed % 2 else None
    y = np.exp(x.astype(float))
    y /= y.sum(1, keepdims=True)
    (x, sent_gy), targets = backend.send_views(x, gy), backend.send(labels, weights)
    assert_close(softmax.softmax(x), y)
    found = softmax.gradient(*backend.send(y), sent_gy)
    assert_close(found, y * (gy - (y * gy).sum(1, keepdims=True)))

    is_label = labels[:, None] == np.arange(shape[1])[:, None]
    weight = (labels >= 0) * (1 if weights is None else weights[labels])
    found, losses = softmax.cross_entropy(x, *targets, -1)
    assert_close(found, y)
    assert_close(losses, -(np.log(y) * is_label).sum(1) * weight)
    assert softmax.counted(targets[0], -1).tolist() == (labels >= 0).tolist()
    gx = softmax.cross_entropy_gradient(found, *targets, -1, sent_gy[:, 0])
    assert_close(gx, (y - is_label) * weight[:, None] * gy[:, :1])


@pytest.mark.parametrize("label", [-2, 3])
def test_a_label_out_of_range_is_not_passed_over(backend, label):
    arrays = backend.send(np.ones((1, 3, 2)), np.array([[0, label]]), None)
    if backend.name == "cupy":
        assert np.isnan(softmax.cross_entropy(*arrays, -1)[1].get()).tolist() == [[False, True]]
    else:
        with pytest.raises(ValueError, match="out of range"):
            softmax.cross_entropy(*arrays, -1)


@pytest.mark.parametrize("pixels", [3, 9, 70])
@pytest.mark.parametrize("classes", [4, 7, 16, 17, 40, 70, 200, 600])
def test_classes_that_threads_share(backend, monkeypatch, classes, pixels):
    """The last number of pixels counts as one that fills a GPU."""
    monkeypatch.setattr(cuda, "_FILLING", 100)
    x, gy = np.random.default_rng(0).standard_normal((2, 3, classes, pixels))
    y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    found, losses = softmax.cross_entropy(
        *backend.send(x, np.full((3, pixels), classes - 1), None), -1
    )
    assert_close(found, y)
    assert_close(losses, -np.log(y[:, -1]))
    assert_close(softmax.gradient(*backend.send(y, gy)), y * (gy - (y * gy).sum(1, keepdims=True)))
