"""Converters for ``onnx_chainer``. Its own drop dilation and ``cover_all`` without a word."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from onnx import helper
from onnx_chainer.onnx_helper import GraphBuilder

from chainer_deconv.graph.recognition import STOCK_2D, STOCK_ND, Layer, layer_of
from chainer_deconv.operators.convolution.geometry import (
    Axis,
    Pass,
)


def install(mapping: ModuleType) -> None:
    # Ours go by the names of Chainer's N-D nodes.
    mapping.converters.update({kind.__name__: _convert for kind in (*STOCK_2D, *STOCK_ND)})


def _convert(request: Any) -> Any:
    inputs, layer = request.func.inputs, layer_of(request.func)
    if layer is None or not layer.options.stride:
        raise ValueError(
            f"{request.func.label}: only layers with spatial axes can be exported, and no gradients"
        )
    graph, options = GraphBuilder(), layer.options
    dtype = inputs[0].dtype
    x, *parameters = (
        name
        if each.dtype == dtype
        else graph.op("Cast", [name], to=helper.np_dtype_to_tensor_dtype(dtype))
        for name, each in zip(request.input_names, inputs, strict=True)
    )
    # A geometry forgets the stride of an axis of one pixel, but a model may get other sizes.
    axes = [
        axis._replace(stride=stride)
        for axis, stride in zip(layer.geometry(inputs).axes, options.stride, strict=True)
    ]
    attributes: dict[str, Any] = {
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": options.stride,
        "dilations": [axis.dilate for axis in axes],
        "group": options.groups,
    }
    if layer.which is Pass.CONVOLUTION:
        operator, after = "Conv", _convolution_pads(layer, axes)
    else:
        # output_padding must be less than the stride. Zeros at the end of x reach further.
        zeros = [max(-_trailing_pad(axis), 0) // axis.stride for axis in axes]
        x = _extended(graph, request, x, zeros) if any(zeros) else x
        ends = [_trailing_pad(axis) + n * axis.stride for axis, n in zip(axes, zeros, strict=True)]
        attributes["output_padding"] = [max(-end, 0) for end in ends]
        operator, after = "ConvTranspose", [max(end, 0) for end in ends]
    graph.op(operator, [x, *parameters], pads=[axis.pad for axis in axes] + after, **attributes)
    return graph.nodes(request.output_names)


def _trailing_pad(axis: Axis) -> int:
    return axis.reach - axis.pad - axis.fine


def _convolution_pads(layer: Layer, axes: Sequence[Axis]) -> list[int]:
    if layer.options.pad is None:
        return [max(_trailing_pad(axis), 0) for axis in axes]
    pairs = zip(layer.options.pad, axes, strict=True)
    return [after + layer.cover_all * (axis.stride - 1) for (_, after), axis in pairs]


def _extended(graph: Any, request: Any, x: str, counts: list[int]) -> Any:
    pads = [0] * (len(counts) + 4) + counts  # all leading ones, then those of batch and channels
    if request.opset_version < 11:
        return graph.op("Pad", [x], pads=pads)
    return graph.op("Pad", [x, request.context.add_const(np.array(pads, "i8"), "pads")])
