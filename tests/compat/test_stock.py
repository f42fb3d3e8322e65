"""Stock Chainer works on this stack, patched or not: the table of tests/stock.py."""

import contextlib

import chainer
import numpy as np
import pytest
import stock

import chainer_deconv

TOLERANCE = {"float32": 2e-5, "float16": 2e-2}  # A case is a chain of roundings.
RUNS = [
    (name, dtype)
    for name in stock.CASES
    for dtype in TOLERANCE
    if dtype == "float32" or name not in stock.FLOAT32_ONLY
]


def check(name, dtype, device, expected):
    for state in contextlib.nullcontext, chainer_deconv.patch:
        with state():
            found = stock.run(stock.CASES[name], dtype, device)
        assert any(np.any(each) for each in expected)
        for result, wanted in zip(found, expected, strict=True):
            assert result.dtype == (dtype if wanted.dtype.kind == "f" else wanted.dtype)
            assert result.shape == wanted.shape and np.isfinite(wanted).all()
            limit = TOLERANCE[dtype] * np.abs(wanted).max()
            np.testing.assert_allclose(result, wanted, rtol=0, atol=limit)


@pytest.mark.parametrize(("name", "dtype"), RUNS)
def test_narrow_types_agree_with_float64(name, dtype):
    with chainer.using_config("type_check", False):  # A few functions ask for float32.
        expected = stock.run(stock.CASES[name], "float64")
    check(name, dtype, "@numpy", expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype"), RUNS)
def test_the_gpu_agrees_with_the_cpu(name, dtype):
    check(name, dtype, "@cupy:0", stock.run(stock.CASES[name], dtype))
