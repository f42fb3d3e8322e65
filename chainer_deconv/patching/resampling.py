"""Pooling, its inverses and resizing."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from chainer.functions.array.resize_images import ResizeImages, ResizeImagesGrad
from chainer.functions.pooling.average_pooling_2d import AveragePooling2D, AveragePooling2DGrad
from chainer.functions.pooling.average_pooling_nd import AveragePoolingND, AveragePoolingNDGrad
from chainer.functions.pooling.max_pooling_nd import MaxPoolingND, MaxPoolingNDGrad
from chainer.functions.pooling.unpooling_2d import Unpooling2D, Unpooling2DGrad
from chainer.functions.pooling.unpooling_nd import UnpoolingND, UnpoolingNDGrad
from chainer.functions.pooling.upsampling_2d import Upsampling2D, Upsampling2DGrad
from chainer.utils.conv import get_conv_outsize, get_deconv_outsize

from chainer_deconv.core.arguments import per_axis
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import device_of
from chainer_deconv.graph.pooling import steps_of
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import copying, resampling
from chainer_deconv.operators.resampling.taps import Interpolation, Line, Windows
from chainer_deconv.patching.conditions import ANY_ROW, require, require_floats, require_long
from chainer_deconv.patching.table import layer

_WHOLE = int, np.integer
_MOST_TAPS = 1 << 24  # A kernel counts them in float32.


def _steps(node: Any) -> tuple[tuple[int, int, int], ...]:
    """Each axis's kernel, stride and pad."""
    steps = steps_of(node)
    for k, s, p in steps:
        is_whole = isinstance(k, _WHOLE) and isinstance(s, _WHOLE) and isinstance(p, _WHOLE)
        require(is_whole and k > p >= 0 and s > 0, "its kernel, stride or pad is unusual")
    return tuple([(int(k), int(s), int(p)) for k, s, p in steps])


def _windows(node: Any, fine: Shape, weight: str) -> tuple[Windows, ...]:
    cover_all = bool(getattr(node, "cover_all", False)) and "mean" not in weight
    return _lines(_steps(node), fine, weight, cover_all)


@functools.lru_cache(maxsize=1024)
def _lines(
    steps: Sequence[Shape], fine: Shape, weight: str, cover_all: bool
) -> tuple[Windows, ...]:
    require(len(fine) == len(steps), "it does not fit the array's axes")
    lines = tuple(
        Windows(size, get_conv_outsize(size, k, s, p, cover_all), k, s, p, weight)
        for size, (k, s, p) in zip(fine, steps, strict=True)
    )
    require(min(line.outsize for line in lines) > 0, "its kernel is larger than the array")
    require(math.prod(step[0] for step in steps) < _MOST_TAPS, "its kernel is huge")
    return lines


def _unpooling_windows(node: Any, x: Array, given: Sequence[Any] | None) -> tuple[Windows, ...]:
    sizes = [
        get_deconv_outsize(size, *step, node.cover_all) if outsize is None else outsize
        for size, step, outsize in zip(
            x.shape[2:], _steps(node), given or [None] * x.ndim, strict=False
        )
    ]
    lines = _windows(node, per_axis("outsize", sizes, len(sizes), least=1), "one")
    require(tuple(line.outsize for line in lines) == x.shape[2:], "its outsize does not fit")
    return lines


def _indices(node: Node, x: Array) -> Array:
    indices = node.indexes
    fits = type(indices) is type(x) and device_of(indices) is device_of(x)
    require(fits and indices.dtype.kind == "i", "its indices are not integers on its device")
    return indices


def _fine(node: Node) -> Shape:
    """The size of a pooling's input, in its backward pass or in its gradient's node."""
    require(hasattr(node, "inputs") or node._in_shape, "its forward pass ran on cuDNN")
    return tuple(node.inputs[0].shape if hasattr(node, "inputs") else node._in_shape)[2:]


def _max_pooling(node: Node, x: Array) -> Arrays:
    require_floats(x)
    y, node.indexes = resampling.maxima(x, _windows(node, x.shape[2:], "number"))
    node._in_shape, node._in_dtype = x.shape, x.dtype
    return (y,)


def _max_pooling_gradient(node: Node, *arrays: Array) -> Arrays:
    require_floats(gy := arrays[-1])
    lines = _windows(node, _fine(node), "one")
    return (resampling.at_taps(gy, _indices(node, gy), lines, transposed=True),)


def _sums(x: Array, lines: tuple[Line, ...], transposed: bool = False) -> Arrays:
    require_floats(x)
    fits = x.shape[2:] == tuple(line.outsize if transposed else line.size for line in lines)
    require(fits, "its array has changed since the forward pass")
    return (resampling.sums(copying.readable(x), lines, transposed),)


def _mean(node: Node) -> str:
    return "inner mean" if getattr(node, "pad_value", 0) is None else "mean"


def _average_pooling(node: Node, x: Array) -> Arrays:
    require(_mean(node) == "mean" or device_of(x).is_host, "it leaves out the padding")
    lines = _windows(node, x.shape[2:], _mean(node))
    node._in_shape, node._in_dtype = x.shape, x.dtype
    if hasattr(node, "pad_value"):  # Chainer's backward pass needs this.
        width = functools.partial(
            AveragePoolingND._get_pooling_width, node, np, x.shape[2:], x.dtype
        )
        node.width = width() if node.pad_value is None else None
    return _sums(x, lines)


def _average_pooling_gradient(node: Node, *arrays: Array) -> Arrays:
    return _sums(arrays[-1], _windows(node, _fine(node), _mean(node)), transposed=True)


def _require_unpadded(node: Node) -> None:
    """Where it can, Chainer's 2-D unpooling takes a short cut that treats a pad differently."""
    require(not hasattr(node, "ph") or node.ph == node.pw == 0, "it is padded")


def _unpooling(node: Node, x: Array) -> Arrays:
    _require_unpadded(node)
    if hasattr(node, "outs"):
        lines = _unpooling_windows(node, x, node.outs)
        node.outs, node._input_indexes_to_retain = tuple(line.size for line in lines), ()
    else:
        lines = _unpooling_windows(node, x, (node.outh, node.outw))
        is_view = all(
            line.outsize == 1 and line.size == line.kernel == node.sx == node.sy for line in lines
        )
        require(not is_view, "Chainer repeats a single pixel without a copy")
        node.outh, node.outw = (line.size for line in lines)
    return _sums(x, lines, transposed=True)


def _unpooling_gradient(node: Node, gy: Array) -> Arrays:
    _require_unpadded(node)
    return _sums(gy, _windows(node, gy.shape[2:], "one"))


def _upsampling(node: Node, x: Array) -> Arrays:
    require_floats(x)
    require_long(x, x.shape[-1], ANY_ROW)
    lines = _unpooling_windows(node, x, (node.outh, node.outw))
    y = resampling.at_taps(x, _indices(node, x), lines, transposed=True)
    node._in_dtype, (node.outh, node.outw) = x.dtype, y.shape[2:]
    return (y,)


def _upsampling_gradient(node: Node, gy: Array) -> Arrays:
    require_floats(gy)
    require_long(gy, gy.shape[-1] - 1, ANY_ROW)
    return (resampling.at_taps(gy, _indices(node, gy), _windows(node, gy.shape[2:], "one")),)


def _interpolations(node: Node, shape: Shape) -> tuple[Interpolation, ...]:
    require(len(shape) == 4, "its array is not an image")
    outsize = per_axis("output_shape", (node.out_H, node.out_W), 2, least=1)
    options = node.mode == "nearest", bool(node.align_corners)
    return tuple(Interpolation(*pair, *options) for pair in zip(shape[2:], outsize, strict=True))


def _resize(node: Node, x: Array) -> Arrays:
    return _sums(x, _interpolations(node, x.shape))


def _resize_gradient(node: Node, gy: Array) -> Arrays:
    shape = node.inputs[0].shape if hasattr(node, "inputs") else node.input_shape
    return _sums(gy, _interpolations(node, shape), transposed=True)


_2D, _ND = "kh kw sy sx ph pw cover_all", "ndim ksize stride pad cover_all"
_OUTSIZE, _RESIZE = f"{_2D} outh outw", "out_H out_W mode align_corners"
_layer = functools.partial(layer, by_nodes=True)

ROWS = [
    _layer(MaxPoolingND, _max_pooling, _max_pooling_gradient, _ND, saved="indexes"),
    layer(
        MaxPoolingNDGrad,
        _max_pooling_gradient,
        None,
        f"{_ND} _in_shape",
        held="indexes",
        source="func",
    ),
    _layer(AveragePooling2D, _average_pooling, _average_pooling_gradient, _2D),
    layer(AveragePooling2DGrad, _average_pooling_gradient, None, f"{_2D} _in_shape"),
    _layer(AveragePoolingND, _average_pooling, _average_pooling_gradient, f"{_ND} pad_value"),
    layer(
        AveragePoolingNDGrad,
        _average_pooling_gradient,
        None,
        f"{_ND} pad_value _in_shape",
        source="func",
    ),
    _layer(Unpooling2D, _unpooling, _unpooling_gradient, _OUTSIZE),
    layer(Unpooling2DGrad, _unpooling_gradient, None, _OUTSIZE),
    _layer(UnpoolingND, _unpooling, _unpooling_gradient, f"{_ND} outs"),
    layer(UnpoolingNDGrad, _unpooling_gradient, None, _ND),
    _layer(
        Upsampling2D, _upsampling, _upsampling_gradient, _OUTSIZE, held="indexes", saved="indexes"
    ),
    layer(Upsampling2DGrad, _upsampling_gradient, None, _2D, held="indexes"),
    _layer(ResizeImages, _resize, _resize_gradient, _RESIZE),
    layer(ResizeImagesGrad, _resize_gradient, None, f"{_RESIZE} input_shape"),
]
