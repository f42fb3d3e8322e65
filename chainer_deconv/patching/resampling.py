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
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import copying, resampling
from chainer_deconv.operators.resampling.taps import Interpolation, Line, Windows
from chainer_deconv.patching.table import (
    ANYWHERE,
    FORWARD,
    by_gradient_node,
    direct_row,
    forward_row,
    require,
    require_floats,
    require_long,
    require_size,
)

Arrays = Sequence[Array]
_WHOLE = int, np.integer


def _steps(node: Any) -> tuple[tuple[int, int, int], ...]:
    """Each axis's kernel, stride and pad."""
    if hasattr(node, "kh"):
        steps: Any = (node.kh, node.sy, node.ph), (node.kw, node.sx, node.pw)
    else:
        steps = tuple(zip(node.ksize, node.stride, node.pad, strict=True))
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
    require(math.prod(step[0] for step in steps) < 1 << 24, "its kernel is huge")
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


def _input(inputs: Arrays) -> Array:
    require_floats(*inputs)
    return inputs[0]


def _indices(node: Any, x: Array) -> Array:
    indices = node.indexes
    fits = type(indices) is type(x) and device_of(indices) is device_of(x)
    require(fits and indices.dtype.kind == "i", "its indices are not integers on its device")
    return indices


def _max_pooling(node: Any, inputs: Arrays) -> Arrays:
    x = _input(inputs)
    y, node.indexes = resampling.maxima(x, _windows(node, x.shape[2:], "number"))
    node._in_shape, node._in_dtype = x.shape, x.dtype
    return (y,)


def _max_pooling_gradient(node: Any, inputs: Arrays) -> Arrays:
    lines = _windows(node.func, node.func._in_shape[2:], "one")
    gy = _input(inputs)
    return (resampling.at_taps(gy, _indices(node.func, gy), lines, transposed=True),)


def _sums(x: Array, lines: tuple[Line, ...], transposed: bool = False, **noted: Any) -> Runner:
    """It also sets the `noted` attributes of the node."""
    call = resampling.prepare_sums(x, lines, transposed)

    def forward(node: Any, inputs: Arrays) -> Arrays:
        outputs = call([copying.readable(inputs[0])], ())
        vars(node).update(noted)
        return outputs

    return forward


def _mean(node: Any) -> str:
    return "inner mean" if getattr(node, "pad_value", 0) is None else "mean"


def _average_pooling(node: Any, inputs: Arrays) -> Runner:
    x = _input(inputs)
    require(_mean(node) == "mean" or device_of(x).is_host, "it leaves out the padding")
    lines, noted = (
        _windows(node, x.shape[2:], _mean(node)),
        {"_in_shape": x.shape, "_in_dtype": x.dtype},
    )
    if isinstance(node, AveragePoolingND):  # Chainer's backward pass needs this.
        is_inner = node.pad_value is None
        noted["width"] = node._get_pooling_width(np, x.shape[2:], x.dtype) if is_inner else None
    return _sums(x, lines, False, **noted)


def _average_pooling_gradient(node: Any, inputs: Arrays) -> Runner:
    pooling = getattr(node, "func", node)
    gy = _input(inputs)
    lines = _windows(pooling, pooling._in_shape[2:], _mean(pooling))
    return _sums(gy, lines, transposed=True)


def _require_tiles(node: Any, x: Array) -> None:
    require_size(x, 1 / 16)
    # Where it can, Chainer takes a short cut that treats a pad differently.
    require(node.ph == node.pw == 0, "it is padded")


def _unpooling_2d(node: Any, inputs: Arrays) -> Runner:
    _require_tiles(node, x := _input(inputs))
    lines = _unpooling_windows(node, x, (node.outh, node.outw))
    return _sums(x, lines, True, outh=lines[0].size, outw=lines[1].size)


def _unpooling_nd(node: Any, inputs: Arrays) -> Runner:
    x = _input(inputs)
    lines = _unpooling_windows(node, x, node.outs)
    return _sums(
        x, lines, True, outs=tuple(line.size for line in lines), _input_indexes_to_retain=()
    )


def _unpooling_gradient(node: Any, inputs: Arrays) -> Runner:
    gy = _input(inputs)
    if isinstance(node, Unpooling2DGrad):
        _require_tiles(node, gy)
    return _sums(gy, _windows(node, gy.shape[2:], "one"))


def _upsampling(node: Any, inputs: Arrays) -> Arrays:
    x = _input(inputs)
    require_long(x, x.shape[-1], 1 / 4)
    lines = _unpooling_windows(node, x, (node.outh, node.outw))
    y = resampling.at_taps(x, _indices(node, x), lines, transposed=True)
    node._in_dtype, (node.outh, node.outw) = x.dtype, y.shape[2:]
    return (y,)


def _upsampling_gradient(node: Any, inputs: Arrays) -> Arrays:
    gy = _input(inputs)
    require_long(gy, gy.shape[-1], 3 / 8)
    return (resampling.at_taps(gy, _indices(node, gy), _windows(node, gy.shape[2:], "one")),)


def _interpolations(node: Any, shape: Shape) -> tuple[Interpolation, ...]:
    require(len(shape) == 4, "its array is not an image")
    outsize = per_axis("output_shape", (node.out_H, node.out_W), 2, least=1)
    options = node.mode == "nearest", bool(node.align_corners)
    return tuple(Interpolation(*pair, *options) for pair in zip(shape[2:], outsize, strict=True))


def _resize(node: Any, inputs: Arrays) -> Runner:
    x = _input(inputs)
    return _sums(x, _interpolations(node, x.shape))


def _resize_gradient(node: Any, inputs: Arrays) -> Runner:
    lines = _interpolations(node, node.input_shape)
    return _sums(_input(inputs), lines, transposed=True)


ROWS = [
    direct_row(MaxPoolingND, FORWARD, _max_pooling),
    direct_row(MaxPoolingNDGrad, FORWARD, _max_pooling_gradient),
    forward_row(AveragePooling2D, FORWARD, _average_pooling),
    forward_row(AveragePooling2DGrad, ANYWHERE, _average_pooling_gradient),
    forward_row(AveragePoolingND, FORWARD, _average_pooling),
    forward_row(AveragePoolingNDGrad, ANYWHERE, _average_pooling_gradient),
    forward_row(Unpooling2D, ANYWHERE, _unpooling_2d),
    forward_row(Unpooling2DGrad, ANYWHERE, _unpooling_gradient),
    forward_row(UnpoolingND, ANYWHERE, _unpooling_nd),
    forward_row(UnpoolingNDGrad, ANYWHERE, _unpooling_gradient),
    direct_row(Upsampling2D, FORWARD, _upsampling),
    direct_row(Upsampling2DGrad, FORWARD, _upsampling_gradient),
    forward_row(ResizeImages, ANYWHERE, _resize),
    forward_row(ResizeImagesGrad, ANYWHERE, _resize_gradient),
    *map(by_gradient_node, (MaxPoolingND, AveragePooling2D, AveragePoolingND, Upsampling2D)),
    *map(by_gradient_node, (Unpooling2D, UnpoolingND, ResizeImages)),
]
