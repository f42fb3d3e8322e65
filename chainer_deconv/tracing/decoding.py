"""One table says which operations each class of node stands for.

A decoder takes the tracer, the node and its inputs' values, and gives its outputs. If it gives
None, the node is foreign. The node has passed its type checks.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Protocol

import numpy as np

from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device
from chainer_deconv.devices.slots import spelled_out
from chainer_deconv.graph.pooling import steps_of, takes_short_cut
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.operations import moves
from chainer_deconv.operations.base import Operation, Shaped, Spec
from chainer_deconv.operations.elements import Normalization, Pointwise, Reduction
from chainer_deconv.operations.layers import Convolution, Pooling, Resize, Slide
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.tracing.trace import Value

Outputs = Value | Sequence[Value] | None
Decoder = Callable[..., Outputs]

DECODERS: dict[str, Decoder] = {}  # by the name of a class of Chainer's, or of ours


class Writer(Protocol):
    """What a decoder asks of the tracer."""

    device: Device
    taps: dict[Value, Any]

    def add(self, operation: Operation, *inputs: Value) -> Value: ...

    def add_all(self, operation: Operation, *inputs: Value) -> Sequence[Value]: ...

    def elementwise(self, node: Any, inputs: Sequence[Value]) -> Outputs: ...

    def along(self, node: Any, x: Value, axes: Shape) -> Outputs: ...

    def foreign(
        self, node: Any, inputs: Sequence[Value], like: Shaped | None = None, reason: str = ""
    ) -> Outputs: ...

    def placeholder(self, value: Value) -> Any: ...

    def value_of(self, given: Any) -> Value: ...


def decodes(names: str) -> Callable[[Decoder], Decoder]:
    return lambda decoder: DECODERS.update(dict.fromkeys(names.split(), decoder)) or decoder


def reshaped(t: Writer, x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(map(int, shape))
    if x.array is not None:
        return Value.of(x.array.reshape(shape))
    return x if shape == x.shape else t.add(moves.Reshape.between(x.shape, shape), x)


def formula(t: Writer, name: str, *inputs: Value, number: Any = 0, dtype: Any = None) -> Value:
    own = inputs[0].dtype
    return t.add(
        Pointwise(name, own if dtype is None else np.dtype(dtype), float(own.type(number))), *inputs
    )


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
    "Minimum Ndtr Ndtri PowConstVar PowVarVar RsqrtGPU Sin Sinh Softplus Tan Where"
)
def _elementwise(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return t.elementwise(node, inputs)


@decodes("Identity")
def _identity(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return inputs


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


@decodes("LayerNormalization Dropout Gaussian Permutate RReLU")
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


# Moves


def indexed(t: Writer, x: Value, index: Sequence[Any]) -> Value | None:
    if not all(
        each is None or each is ... or type(each) in (slice, int) or isinstance(each, np.integer)
        for each in index
    ):
        return None
    shape = np.broadcast_to(0, x.shape)[(*index, ...) if ... not in index else tuple(index)].shape
    parts = []
    for axis, entry in enumerate(
        each for each in spelled_out(index, len(x.shape)) if each is not None
    ):
        last, part = x.shape[axis] - 1, range(x.shape[axis])[entry]
        part = part if isinstance(part, range) else range(part, part + 1)
        stop = entry.indices(last + 1)[1] if isinstance(entry, slice) else part.stop
        if part.step < 0:
            x, part = t.add(moves.Flip(axis), x), range(last - part.start, last - stop, -part.step)
        else:
            part = range(part.start, stop, part.step)
        parts.append(part)
    if parts != [*map(range, x.shape)] or any(each.step > 1 for each in parts):
        x = t.add(moves.Crop.to(parts, x.shape), x)
    return reshaped(t, x, shape)


@decodes("GetItem")
def _get_item(t: Writer, node: Any, x: Value) -> Outputs:
    return indexed(t, x, node.slices)


@decodes("Flip FlipLR FlipUD")
def _flip(t: Writer, node: Any, x: Value) -> Outputs:
    axis = getattr(node, "axis", int(type(node).__name__ == "FlipLR"))
    return t.add(moves.Flip(axis % len(x.shape)), x)


@decodes("Reshape Squeeze ExpandDims")
def _reshape(t: Writer, node: Any, x: Value) -> Outputs:
    return reshaped(t, x, node.forward((np.broadcast_to(np.float32(0), x.shape),))[0].shape)


@decodes("Moveaxis Rollaxis Swapaxes Transpose")
def _permute(t: Writer, node: Any, x: Value) -> Outputs:
    # Each axis of the stand-in has its own number for a size.
    (moved,) = node.forward((np.broadcast_to(np.float32(0), range(len(x.shape))),))
    return t.add(moves.Permute(moved.shape), x)


def broadcast(t: Writer, x: Value, shape: Shape) -> Value:
    old = (0,) * (len(shape) - len(x.shape)) + x.shape
    sizes = tuple([int(new) * int(new != size) for new, size in zip(shape, old, strict=True)])
    return t.add(moves.Broadcast(sizes), x) if any(sizes) else x


@decodes("BroadcastTo Broadcast")
def _broadcast_to(t: Writer, node: Any, *inputs: Value) -> Outputs:
    shape = getattr(node, "_shape", None) or np.broadcast_shapes(*[x.shape for x in inputs])
    return None if 0 in shape else [broadcast(t, x, shape) for x in inputs]


@decodes("Repeat")
def _repeat(t: Writer, node: Any, x: Value) -> Outputs:
    if node.axis is None or len(node.repeats) > 1 or not node.repeats[0]:
        return None
    axis, (count,) = node.axis % len(x.shape) + 1, node.repeats
    before, after = x.shape[:axis], x.shape[axis:]
    wide = broadcast(t, reshaped(t, x, (*before, 1, *after)), (*before, count, *after))
    return reshaped(t, wide, (*before[:-1], before[-1] * count, *after))


@decodes("Tile")
def _tile(t: Writer, node: Any, x: Value) -> Outputs:
    counts = (1,) * (len(x.shape) - len(node.reps)) + tuple(node.reps)
    shape = (1,) * (len(counts) - len(x.shape)) + x.shape
    if 0 in counts or any(min(pair) > 1 for pair in zip(counts, shape, strict=True)):
        return None
    return broadcast(t, reshaped(t, x, shape), tuple(map(max, counts, shape)))


@decodes("Depth2Space Space2Depth")
def _shuffle(t: Writer, node: Any, x: Value) -> Outputs:
    (n, c, h, w), r = x.shape, node.r
    if type(node).__name__ == "Depth2Space":
        shapes, order = (
            [(n, r, r, c // r**2, h, w), (n, c // r**2, h * r, w * r)],
            (0, 3, 4, 1, 5, 2),
        )
    else:
        shapes, order = (
            [(n, c, h // r, r, w // r, r), (n, c * r**2, h // r, w // r)],
            (0, 3, 5, 1, 2, 4),
        )
    if math.prod(shapes[0]) != math.prod(x.shape):
        return None
    return reshaped(t, t.add(moves.Permute(order), reshaped(t, x, shapes[0])), shapes[1])


@decodes("Concat Stack")
def _concat(t: Writer, node: Any, *inputs: Value) -> Outputs:
    is_stack = type(node).__name__ == "Stack"
    axis = node.axis % (len(inputs[0].shape) + is_stack)
    if is_stack:
        inputs = tuple([reshaped(t, x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs])
    return t.add(moves.Concat(axis), *inputs)


@decodes("Separate SplitAxis")
def _split(t: Writer, node: Any, x: Value) -> Outputs:
    axis = node.axis % len(x.shape)
    entries: Sequence[Any] = range(size := x.shape[axis])
    if hasattr(node, "sections"):
        edges = range(0, size, size // node.sections)[1:] if node.indices is None else node.indices
        entries = [*map(slice, [0, *map(int, edges)], [*map(int, edges), None])]
    return [indexed(t, x, (*[slice(None)] * axis, each)) for each in entries]  # type: ignore[misc]


@decodes("Pad")
def _pad(t: Writer, node: Any, x: Value) -> Outputs:
    widths, value = np.asarray(node.pad_width), node.keywords.get("constant_values", 0)
    keywords = node.keywords.keys() - ({"constant_values"} if node.mode == "constant" else set())
    if widths.dtype.kind != "i" or widths.min() < 0 or 0 in x.shape:
        return None
    pairs = tuple(map(tuple, np.broadcast_to(widths, (len(x.shape), 2)).tolist()))
    pad = moves.Pad(pairs, node.mode, float(value) if np.isscalar(value) else 0)  # type: ignore[arg-type]
    if node.mode not in moves.PAD_MODES or not np.isscalar(value) or keywords:
        reason = f"mode={node.mode!r} looks at the whole input"
        return t.foreign(node, [x], like=pad.specs(x)[0], reason=reason)
    if node.mode not in moves.MIRRORS:
        return t.add(pad, x)
    # A mirror that is wider than the array is several, each of a whole period.
    left, sizes = np.array(pairs).reshape(-1, 2), np.array(x.shape)[:, None]
    if (flat := left * (sizes == 1)).any():
        x, left = t.add(moves.Pad(tuple(map(tuple, flat.tolist())), "edge"), x), left - flat
    while left.any():
        now = np.minimum(left, sizes - moves.MIRRORS[node.mode])
        x, left = t.add(moves.Pad(tuple(map(tuple, now.tolist())), node.mode), x), left - now
    return x


# Layers


@decodes("Convolution2DFunction ConvolutionND Deconvolution2DFunction DeconvolutionND PassNode")
def _convolution(t: Writer, node: Any, *inputs: Value) -> Outputs:
    try:
        if (layer := layer_of(node)) is None:
            return None
        geometry, is_upward = layer.geometry(inputs), layer.which is Pass.DECONVOLUTION
    except ArgumentError:  # Either Chainer takes it, or it raises its own error.
        return None
    slides, options = [], layer.options
    for number, (axis, stride) in enumerate(zip(geometry.axes, options.stride, strict=True)):
        slide = Slide(axis.kernel, stride, axis.dilate, axis.pad, 0)
        if is_upward:
            slide = slide.fitted(axis.coarse, axis.fine, True)
        elif options.pad is None:
            slide = slide._replace(after=slide.span - 1 - axis.pad)
        else:
            slide = slide._replace(after=options.pad[number][1] + layer.cover_all * (stride - 1))
        slides.append(slide)
    return t.add(Convolution(tuple(slides), is_upward, options.groups), *inputs)


@decodes("LinearFunction")
def _linear(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return t.add(Convolution((), False), *inputs)


def _slides(node: Any) -> list[Slide] | None:
    extra = node.cover_all and not type(node).__name__.startswith("Average")
    slides = [
        Slide(int(k), int(s), 1, int(p), int(p + extra * (s - 1))) for k, s, p in steps_of(node)
    ]
    return slides if all(each.kernel > each.before >= 0 < each.stride for each in slides) else None


@decodes("AveragePooling2D AveragePoolingND MaxPoolingND")
def _pooling(t: Writer, node: Any, x: Value) -> Outputs:
    if not (slides := _slides(node)):
        return None
    is_max = type(node).__name__ == "MaxPoolingND"
    weight = (
        "number" if is_max else "inner mean" if getattr(node, "pad_value", 0) is None else "mean"
    )
    pooling = Pooling(tuple(slides), False, weight, t.device if is_max else None)
    if min(pooling.sizes(x)) < 1:
        return None
    is_global = all(
        (s.kernel, s.before, s.size(n, False)) == (n, 0, 1)
        for s, n in zip(slides, x.shape[2:], strict=True)
    )
    if is_global and not node.return_indices:
        return t.add(
            Reduction("max" if is_max else "mean", tuple(range(2, len(x.shape))), x.dtype), x
        )
    y, *taps = t.add_all(pooling, x)
    node.indexes = t.placeholder(taps[0]) if taps else None
    return y


@decodes("Unpooling2D UnpoolingND Upsampling2D")
def _unpooling(t: Writer, node: Any, x: Value) -> Outputs:
    if not (slides := _slides(node)):
        return None
    given = (node.outs or [None] * len(slides)) if hasattr(node, "outs") else (node.outh, node.outw)
    for number, (slide, size, outsize) in enumerate(zip(slides, x.shape[2:], given, strict=True)):
        slides[number] = slide if outsize is None else slide.fitted(size, int(outsize), True)
    pooling = Pooling(tuple(slides), True, "one")
    if min(outsize := pooling.sizes(x)) < 1:
        return None
    if (
        type(node).__name__ == "Unpooling2D"
        and takes_short_cut(node, x.shape[2:], outsize)
        and (node.ph or node.pw)
    ):
        x = indexed(t, x, [..., *[slice(p // 2, -p // 2) for p in (node.ph, node.pw)]])  # type: ignore[assignment]
        pooling = Pooling(tuple([Slide(k, k, 1, 0, 0) for k in (node.kh, node.kw)]), True, "one")
    return t.add(pooling, x, *([t.value_of(node.indexes)] if hasattr(node, "indexes") else ()))


@decodes("MaxPoolingWithSwitchesND")
def _with_switches(t: Writer, node: Any, x: Value) -> Outputs:
    if node.layer is None:
        return None
    slides = [
        Slide(a.kernel, a.stride, 1, a.pad, 0).fitted(a.fine, a.coarse, False) for a in node.axes
    ]
    y, taps = t.add_all(Pooling(tuple(slides), False, "number", t.device), x)
    t.taps[t.value_of(node.switches)] = taps, slides, x.shape[2:]
    return y


@decodes("MaxUnpoolingND")
def _at_switches(t: Writer, node: Any, y: Value) -> Outputs:
    taps, slides, size = t.taps.get(t.value_of(node.switches), (None, (), None))
    if size != node.size:
        return None
    fitted = [
        slide.fitted(n, outsize, True)
        for slide, n, outsize in zip(slides, y.shape[2:], size, strict=True)
    ]
    return t.add(Pooling(tuple(fitted), True, "one"), y, taps)


@decodes("ResizeImages")
def _resize(t: Writer, node: Any, x: Value) -> Outputs:
    sizes = node.out_H, node.out_W
    if not all(isinstance(each, int | np.integer) and each > 0 for each in sizes):
        return None
    factors = tuple([Fraction(int(new), old) for new, old in zip(sizes, x.shape[2:], strict=True)])
    is_nearest = node.mode == "nearest"
    return t.add(Resize(factors, is_nearest, bool(node.align_corners) and not is_nearest), x)
