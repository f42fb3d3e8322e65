"""The gradient of a bias, on every back end."""

import chainer
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine import plans
from chainer_deconv.graph.gradients import BiasGradient
from chainer_deconv.operators import channel_sum

# A shape, and a view of it.
CASES = {
    "no axes": ((300, 5), ...),
    "maps": ((3, 4, 9, 7), ...),
    "one long channel": ((2, 1, 100_003), ...),
    "many channels": ((2, 3000, 4), ...),
    "cropped": ((3, 5, 40, 40), np.s_[1:, 1:, 2:, :-3]),
    "reversed, strided": ((3, 5, 8, 8), np.s_[::-1, ::2, :, ::3]),
    "empty": ((0, 3, 2), ...),
}


@pytest.mark.parametrize("dtypes", ["ee", "ff", "dd", "ef", "fe"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(backend, name, dtypes):
    shape, view = CASES[name]
    array = (np.random.default_rng(0).standard_normal(shape) + 0.1).astype(dtypes[0])
    x = chainer.Variable(backend.send(array)[0][view])
    (sums,) = BiasGradient(np.dtype(dtypes[1])).apply((x,))
    assert sums.dtype == dtypes[1]
    assert_close(sums.array, array[view].sum((0, *range(2, x.ndim)), float))
    (sums.grad,) = backend.send(np.arange(len(sums), dtype=sums.dtype) % 8)
    sums.backward(retain_grad=True)
    assert (x.grad.swapaxes(1, -1) == sums.grad).all()


def test_bitwise_the_same_for_any_thread_count(monkeypatch):
    x, found = np.random.default_rng(0).standard_normal((3, 2, 200_000)), set()
    for threads in 1, 2, 7:
        monkeypatch.setattr(native, "threads_for", lambda cycles, threads=threads: threads)
        plans.forget()
        with chainer_deconv.using_backend("native"):
            found.add(channel_sum.run(x, x.dtype).tobytes())
    assert len(found) == 1
