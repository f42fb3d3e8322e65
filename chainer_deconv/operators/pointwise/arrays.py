"""The lines of formulas.h that a trace may have, for where they have no kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_deconv.core.dtypes import Array


def compute(xp: Any, formula: str, number: float, *arrays: Array) -> Array:
    widened = [each.astype("f") if each.dtype == np.float16 else each for each in arrays]
    with np.errstate(all="ignore"):
        return _ON_ARRAYS[formula](xp, number, *widened)


def _rectified(xp: Any, slope: float, a: Array) -> Array:
    return (xp.minimum if slope > 1 else xp.maximum)(a, a * slope if slope else 0)


_ON_ARRAYS: dict[str, Callable[..., Array]] = {
    "absolute": lambda xp, p, a: abs(a),
    "add": lambda xp, p, a, b: a + b,
    "add_rectified": lambda xp, p, a, b: _rectified(xp, p, a + b),
    "add_scalar": lambda xp, p, a: a + p,
    "at_least": lambda xp, p, a: xp.maximum(a, p),
    "at_most": lambda xp, p, a: xp.minimum(a, p),
    "constant": lambda xp, p, a: p,
    "copy": lambda xp, p, a: a,
    "divide": lambda xp, p, a, b: a / b,
    "elu": lambda xp, p, a: xp.where(a > 0, a, p * xp.expm1(xp.minimum(a, 0))),
    "exponential": lambda xp, p, a: xp.exp(a),
    "hyperbolic_tangent": lambda xp, p, a: xp.tanh(a),
    "inverse_deviation": lambda xp, p, a: (a + p) ** -0.5,
    "leaky_relu": lambda xp, p, a: _rectified(xp, p, a),
    "multiply": lambda xp, p, a, b: a * b,
    "multiply_add": lambda xp, p, a, b, c: a * b + c,
    "multiply_add_rectified": lambda xp, p, a, b, c: _rectified(xp, p, a * b + c),
    "multiply_scalar": lambda xp, p, a: a * p,
    "negate": lambda xp, p, a: -a,
    "prelu_gradient": lambda xp, p, a, b, c: xp.where(b >= 0, a, a * c),
    "relu": lambda xp, p, a: xp.maximum(a, 0),
    "sigmoid": lambda xp, p, a: xp.tanh(a / 2) / 2 + 0.5,
    "square_root": lambda xp, p, a: xp.sqrt(a),
    "subtract": lambda xp, p, a, b: a - b,
    "subtract_from_scalar": lambda xp, p, a: p - a,
}
