"""Time local_convolution_nd, forward + backward, against Chainer's local_convolution_2d."""

import functools
from typing import Any

import chainer
import numpy as np

import chainer_deconv.functions as F
from benchmarks.machine import Machine
from benchmarks.measure import time_in_turns

SHAPES = (32, 16, 32, 32), (16, 30, 30, 16, 3, 3), (16, 30, 30), (32, 16, 30, 30)  # x, W, b and y


def step(function: Any, arrays: list[np.ndarray]) -> list[np.ndarray]:
    *inputs, gy = map(chainer.Variable, arrays)
    y = function(*inputs)
    return [each.array for each in (y, *chainer.grad([y], inputs, [gy]))]


def main() -> None:
    arrays = [np.random.default_rng(0).standard_normal(shape, "f") for shape in SHAPES]
    functions = {"ours": F.local_convolution_nd, "Chainer": chainer.functions.local_convolution_2d}
    calls = {name: functools.partial(step, each, arrays) for name, each in functions.items()}
    for ours, theirs in zip(calls["ours"](), calls["Chainer"](), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())
    ours, theirs = time_in_turns(calls, Machine(False, "float32", False), rounds=9).values()
    print(f"ours {ours * 1e3:.0f} ms, Chainer {theirs * 1e3:.0f} ms: {theirs / ours:.1f} times")


if __name__ == "__main__":
    main()
