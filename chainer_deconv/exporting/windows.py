"""Converters of layers that slide a window: convolutions, poolings and their transposes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_deconv.exporting.builder import END, Builder, converts
from chainer_deconv.graph.pooling import MaxPoolingWithSwitchesND, MaxUnpoolingND, windows_of
from chainer_deconv.graph.recognition import STOCK_2D, STOCK_ND, Layer, layer_of
from chainer_deconv.operators.convolution.geometry import Axis, Pass


# Ours go by the names of Chainer's nodes.
@converts(*(kind.__name__ for kind in (*STOCK_2D, *STOCK_ND)))
def _layer(g: Builder, node: Any, *names: str) -> str:
    if (layer := layer_of(node)) is None or not layer.options.stride:
        raise ValueError("only layers with spatial axes can be exported, and no gradients")
    x, *parameters = (
        name if each.dtype == g.dtype else g.cast(name, g.dtype)
        for name, each in zip(names, node.inputs, strict=True)
    )
    # A geometry forgets the stride of an axis of one pixel, but a model may get other sizes.
    pairs = zip(layer.geometry(node.inputs).axes, layer.options.stride, strict=True)
    axes = [axis._replace(stride=stride) for axis, stride in pairs]
    if layer.which is Pass.DECONVOLUTION:
        return _transposed(g, node, axes, layer.options.groups, x, *parameters)
    pads = _pads(layer, axes)
    if layer.options.pad is None and g.conversion.has_free_sizes:  # "same" depends on the size.
        is_strided = any(axis.stride > 1 for axis in axes)
        if is_strided and all(axis.dilate == 1 and axis.kernel >= axis.stride for axis in axes):
            pads = {"auto_pad": "SAME_UPPER"}
    return g.op("Conv", x, *parameters, **pads, **_window(axes, layer.options.groups))


def _window(axes: Sequence[Axis], groups: int | None = None) -> dict[str, Any]:
    window = {"kernel_shape": [a.kernel for a in axes], "strides": [a.stride for a in axes]}
    return window | ({"dilations": [a.dilate for a in axes], "group": groups} if groups else {})


def _pads(layer: Layer, axes: Sequence[Axis]) -> dict[str, Any]:
    """The trailing ones are the largest that give the right size, so they serve every size."""
    if layer.options.pad is None:
        afters = [axis.span - 1 - axis.pad for axis in axes]
    else:
        pairs = zip(layer.options.pad, axes, strict=True)
        afters = [after + layer.cover_all * (axis.stride - 1) for (_, after), axis in pairs]
    return {"pads": [axis.pad for axis in axes] + afters}


def _transposed(
    g: Builder, node: Any, axes: Sequence[Axis], groups: int, x: str, *parameters: Any
) -> str:
    # An outsize may follow the input's size, which an attribute cannot. A crop can.
    crops = g.conversion.has_free_sizes and node in g.conversion.with_outsize
    ends = [axis.reach - axis.pad - axis.fine for axis in axes]
    ends = [min(end, 1 - a.stride) for end, a in zip(ends, axes, strict=True)] if crops else ends
    # output_padding must be less than the stride. Zeros at the end of x reach further.
    zeros = [max(-end, 0) // axis.stride for end, axis in zip(ends, axes, strict=True)]
    x = g.pad(x, [0] * len(axes), zeros) if any(zeros) else x
    ends = [end + n * axis.stride for end, n, axis in zip(ends, zeros, axes, strict=True)]
    pads = [axis.pad for axis in axes] + [max(end, 0) for end in ends]
    more = [max(-end, 0) for end in ends]
    y = g.op(
        "ConvTranspose", x, *parameters, pads=pads, output_padding=more, **_window(axes, groups)
    )
    return _crop(g, y, [0] * len(axes), [axis.fine for axis in axes]) if crops else y


def _crop(g: Builder, x: str, starts: Sequence[int], ends: Sequence[int]) -> str:
    return g.slice(x, list(range(2, 2 + len(starts))), starts, ends)


def _pooling_pads(node: Any, axes: Sequence[Axis]) -> list[int]:
    if not isinstance(node, MaxPoolingWithSwitchesND):
        return [a.pad for a in axes] + [a.pad + node.cover_all * (a.stride - 1) for a in axes]
    if node.layer is None:
        raise ValueError("max pooling with noise cannot be exported, and no gradients")
    pads = _pads(node.layer, axes)["pads"]
    return [min(pad, axis.kernel - 1) for pad, axis in zip(pads, [*axes, *axes], strict=True)]


@converts("MaxPoolingND", "MaxPoolingWithSwitchesND", "AveragePooling2D", "AveragePoolingND")
def _pooling(g: Builder, node: Any, x: str) -> str:
    axes, is_max = windows_of(node), type(node).__name__.startswith("Max")
    is_whole = all((a.kernel, a.pad, a.coarse) == (a.fine, 0, 1) for a in axes)
    if is_whole and (type(node).__name__, g.conversion.lines.get(node)) in g.conversion.varying:
        return g.op("GlobalMaxPool" if is_max else "GlobalAveragePool", x)
    pads, counts_pads = _pooling_pads(node, axes), getattr(node, "pad_value", 0) is not None
    if any(pad >= axis.kernel for pad, axis in zip(pads, [*axes, *axes], strict=True)):
        if not counts_pads:
            raise ValueError("with pad_value=None, pad must be less than ksize")
        x = g.pad(x, pads[: len(axes)], pads[len(axes) :], -math.inf if is_max else 0)
        pads = [0] * len(pads)
    if is_max:
        return g.op("MaxPool", x, pads=pads, **_window(axes))
    return g.op("AveragePool", x, pads=pads, count_include_pad=int(counts_pads), **_window(axes))


@converts("Unpooling2D", "UnpoolingND")
def _unpooling(g: Builder, node: Any, x: str) -> str:
    axes = windows_of(node)
    kernel, has_outsize = [axis.kernel for axis in axes], node in g.conversion.with_outsize
    if kernel != [axis.stride for axis in axes] or (
        has_outsize and (g.conversion.has_free_sizes or any(a.pad + a.fine > a.reach for a in axes))
    ):
        ones = np.ones((g.shape[1], 1, *kernel), g.dtype)
        return _transposed(g, node, axes, g.shape[1], x, ones)
    y, starts = g.enlarge(x, [1, 1, *kernel]), [axis.pad for axis in axes]
    ends = [axis.pad + axis.fine - axis.reach or END for axis in axes]
    return _crop(g, y, starts, ends) if any(starts) or set(ends) != {END} else y


@converts("Upsampling2D", "MaxUnpoolingND")
def _upsampling(g: Builder, node: Any, y: str, x: str | None = None) -> str:
    """A channel for each tap, which holds a value if that tap won, goes through a deconvolution.

    ONNX's own MaxUnpool does not add where windows overlap, and takes no cropped indices.
    """
    if x is None:
        raise ValueError("its indices must come straight from a max pooling of the same model")
    pooling = g.conversion.poolings[node]
    axes = windows_of(pooling if isinstance(node, MaxUnpoolingND) else node)
    kernel, channels = [axis.kernel for axis in axes], g.shape[1]
    if kernel != [axis.kernel for axis in windows_of(pooling)]:
        raise ValueError("its ksize must be that of the pooling whose indices it takes")
    taps, ones = math.prod(kernel), [1] * len(axes)
    winners = _crop(g, _winners(g, pooling, x), [0] * len(axes), g.shape[2:])
    has_won = g.op("Equal", _with_taps(g, winners), np.arange(taps).reshape(taps, *ones))
    spread = g.op("Mul", _with_taps(g, y), g.cast(has_won, g.dtype))
    spread = g.op("Reshape", spread, [0, channels * taps, *g.shape[2:]])
    W = np.tile(np.eye(taps, dtype=g.dtype), (channels, 1)).reshape(-1, 1, *kernel)
    return _transposed(g, node, axes, channels, spread, W)


def _with_taps(g: Builder, x: str) -> str:
    return g.op("Unsqueeze", x, axes=[2])


def _winners(g: Builder, pooling: Any, x: str) -> str:
    """For each window, the first tap that meets its maximum."""
    axes = windows_of(pooling)
    pads = _pooling_pads(pooling, axes)
    x = g.pad(x, pads[: len(axes)], pads[len(axes) :], -math.inf) if any(pads) else x
    # A pooling of one pixel is a slice with a step, in every opset.
    stepping, seen = _window([axis._replace(kernel=1) for axis in axes]), []
    for tap in itertools.product(*(range(axis.kernel) for axis in axes)):
        ends = [at + 1 - axis.kernel or END for at, axis in zip(tap, axes, strict=True)]
        seen.append(_with_taps(g, g.op("MaxPool", _crop(g, x, tap, ends), **stepping)))
    return g.op("ArgMax", g.op("Concat", *seen, axis=2), axis=2, keepdims=0)
