"""Packing an array ahead of its readers only saves time, so it must never fail a call."""

import numpy as np
import pytest

from chainer_deconv import devices
from chainer_deconv.core.errors import Refusal
from chainer_deconv.engine import selection
from chainer_deconv.operators import copying

pytestmark = pytest.mark.gpu


def transposed(axes):
    host = np.arange(2.0**axes).reshape([2] * axes)
    return devices.gpu(0).xp.asarray(host).T, host.T.tolist()


def test_a_view_is_packed():
    view, values = transposed(3)
    found = copying.readable(view)
    assert found.flags.c_contiguous and found.tolist() == values


def test_a_view_with_too_many_axes_for_the_kernel():
    view, values = transposed(8)
    assert copying.readable(view).tolist() == values


def test_a_gpu_that_cannot_run_the_kernel(monkeypatch):
    def refuse(*_):
        raise Refusal("as on ROCm")

    view, values = transposed(3)
    monkeypatch.setattr(devices.gpu(0), "kernel", refuse)
    selection.select.cache_clear()
    try:
        assert copying.readable(view).tolist() == values
    finally:
        selection.select.cache_clear()
