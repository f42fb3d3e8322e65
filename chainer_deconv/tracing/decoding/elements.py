"""Decode functions that work element by element, or along whole axes."""

import functools
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.operations.base import Spec
from chainer_deconv.operations.elements import Normalization, Pointwise, Reduction
from chainer_deconv.tracing.decoding.table import Outputs, Writer, decodes, formula, reshaped
from chainer_deconv.tracing.trace import Value

# Element by element

_FORMULAS = {
    "Absolute": "absolute", "Add": "add", "AddConstant": "add_scalar value", "Div": "divide",
    "ELU": "elu alpha", "Exp": "exponential", "LeakyReLU": "leaky_relu slope", "Mul": "multiply",
    "MulConstant": "multiply_scalar value", "Neg": "negate", "ReLU": "relu", "Sigmoid": "sigmoid",
    "Sqrt": "square_root", "Sub": "subtract", "SubFromConstant": "subtract_from_scalar value",
    "Tanh": "hyperbolic_tangent",
}  # fmt: skip


@decodes(" ".join(_FORMULAS))
def _formula(t: Writer, node: Any, *inputs: Value) -> Outputs:
    name, *option = _FORMULAS[type(node).__name__].split()
    number = getattr(node, option[0]) if option else 0
    if inputs[0].dtype.kind != "f" or not np.isscalar(number):
        return _elementwise(t, node, *inputs)
    return formula(t, name, *inputs, number=number)


@decodes(
    "Arccos Arcsin Arctan Arctan2 Arctanh Cos Cosh DiGamma DivFromConstant Erf Erfc ErfcInv Erfcx "
    "ErfInv Expm1 Fmod HardSigmoid LGamma LinearInterpolate Log Log10 Log1p Log2 LogNdtr Maximum "
    "Minimum Ndtr Ndtri PowConstVar PowVarVar Rounding RsqrtGPU Sin Sinh Softplus Tan Where"
)
def _elementwise(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return t.elementwise(node, inputs)


@decodes("Identity")
def _identity(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return inputs


@decodes("Copy")
def _copy(t: Writer, node: Any, x: Value) -> Outputs:
    return x if node._in_device == node.out_device else None


@decodes("RReLU")
def _random_slope(t: Writer, node: Any, x: Value) -> Outputs:
    if chainer.config.train:
        return _keeping_its_shape(t, node, x)
    return formula(t, "leaky_relu", x, number=(node.lower + node.upper) / 2)


@decodes("AbsoluteError SquaredError")
def _error(t: Writer, node: Any, a: Value, b: Value) -> Outputs:
    gap, is_squared = formula(t, "subtract", a, b), type(node).__name__ == "SquaredError"
    return formula(t, "multiply", gap, gap) if is_squared else formula(t, "absolute", gap)


@decodes("Cast")
def _cast(t: Writer, node: Any, x: Value) -> Outputs:
    return x if np.dtype(node.type) == x.dtype else formula(t, "copy", x, dtype=node.type)


@decodes("MultiAdd")
def _sum_of_all(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return functools.reduce(functools.partial(formula, t, "add"), inputs)


@decodes("Square PowVarConst")
def _power(t: Writer, node: Any, x: Value) -> Outputs:
    is_square = np.isscalar(power := getattr(node, "value", 2)) and power == 2
    return formula(t, "multiply", x, x) if is_square else _elementwise(t, node, x)


@decodes("Clip ClippedReLU")
def _clip(t: Writer, node: Any, x: Value) -> Outputs:
    bounds = (0, node.cap) if hasattr(node, "cap") else (node.x_min, node.x_max)
    for name, bound in zip(("at_least", "at_most"), bounds, strict=True):
        x = x if bound is None else formula(t, name, x, number=bound)
    return x


def _by_channel(t: Writer, W: Value, x: Value) -> Value:
    return reshaped(t, W, W.shape + (1,) * (len(x.shape) - 1 - len(W.shape)))


@decodes("PReLUFunction")
def _prelu(t: Writer, node: Any, x: Value, W: Value) -> Outputs:
    return formula(t, "prelu_gradient", x, x, _by_channel(t, W, x))


@decodes("Swish")
def _swish(t: Writer, node: Any, x: Value, beta: Value) -> Outputs:
    gate = formula(t, "sigmoid", formula(t, "multiply", x, _by_channel(t, beta, x)))
    return formula(t, "multiply", x, gate)


# Along axes


def _kept_axes(node: Any, x: Value, gamma: Value) -> list[int]:
    summed = (0, *range(len(gamma.shape) + 1, len(x.shape))) if node.axis is None else node.axis
    return [axis for axis in range(len(x.shape)) if axis not in summed]


@decodes("FixedBatchNormalization")
def _fixed(t: Writer, node: Any, x: Value, *others: Value) -> Outputs:
    kept = _kept_axes(node, x, others[0])
    shape, wide = [n if axis in kept else 1 for axis, n in enumerate(x.shape)], sum_dtype(x.dtype)
    gamma, beta, mean, variance = (reshaped(t, each, shape) for each in others)
    wide = np.promote_types(wide, gamma.dtype)
    scale = t.add(Pointwise("inverse_deviation", wide, float(node.eps)), variance)
    centred = formula(t, "subtract", x, mean, dtype=wide)
    return formula(
        t, "multiply_add", centred, formula(t, "multiply", scale, gamma), beta, dtype=x.dtype
    )


@decodes("BatchNormalization GroupNormalization")
def _normalization(t: Writer, node: Any, x: Value, gamma: Value, beta: Value) -> Outputs:
    groups = getattr(node, "groups", 0)
    if (groups and x.shape[1] % groups == 0) or (not groups and _kept_axes(node, x, gamma) == [1]):
        return t.add(Normalization(int(groups), float(node.eps)), x, gamma, beta)
    return None


@decodes("LayerNormalization")
def _layer_normalization(t: Writer, node: Any, x: Value, gamma: Value, beta: Value) -> Outputs:
    """Each row is one group. Its gamma and beta vary along the row, so they come afterwards."""
    one, zero = (Value.of(t.device.constant(np.full(1, n, sum_dtype(x.dtype)))) for n in (1, 0))
    rows = reshaped(t, x, (x.shape[0], 1, x.shape[1]))
    standard = t.add(Normalization(1, float(node.eps)), rows, one, zero)
    return formula(t, "multiply_add", reshaped(t, standard, x.shape), gamma, beta)


def _axes(given: Any, x: Value) -> Shape:
    ndim = len(x.shape)
    return tuple(
        range(ndim) if given is None else sorted(int(each) % ndim for each in np.atleast_1d(given))
    )


@decodes("Sum Mean Max Min")
def _reduction(t: Writer, node: Any, x: Value) -> Outputs:
    axes = _axes(node.axis, x)
    y = t.add(Reduction(type(node).__name__.lower(), axes, x.dtype), x)
    return (
        y if node.keepdims else reshaped(t, y, [n for i, n in enumerate(x.shape) if i not in axes])
    )


@decodes(
    "ArgMax ArgMin CReLU Cumprod Cumsum LocalResponseNormalization LogSoftmax LogSumExp "
    "NormalizeL2 Prod Softmax"
)
def _along_axes(t: Writer, node: Any, x: Value) -> Outputs:
    axis = getattr(node, "axis", 1)
    return None if axis is None else t.along(node, x, _axes(axis, x))


@decodes("Dropout Gaussian Permutate")
def _keeping_its_shape(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return t.foreign(node, inputs, like=inputs[0])


@decodes("MatMul")
def _product(t: Writer, node: Any, a: Value, b: Value) -> Outputs:
    if min(len(a.shape), len(b.shape)) < 2:
        return None
    sizes = a.shape[-1 if node.transa else -2], b.shape[-2 if node.transb else -1]
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *sizes[:: -1 if node.transc else 1]
    dtype = np.dtype(node.dtype or np.promote_types(a.dtype, b.dtype))
    return t.foreign(node, [a, b], like=Spec(shape, dtype))
