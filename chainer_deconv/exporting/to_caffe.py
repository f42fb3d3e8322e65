"""Refuse, before anything is written, the layers that Chainer's Caffe exporter would change."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.replacing import replace
from chainer_deconv.graph.pooling import windows_of
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.operators.convolution.geometry import Pass


def install(caffe: ModuleType) -> None:
    def export(stock: Callable[..., Any], writer: Any, name: str, inputs: Any, outputs: Any) -> Any:
        for node in caffe._dump_graph(outputs):
            if rule := _broken_rule(node):
                raise ArgumentError(f"{node.label} cannot be exported: Caffe takes only {rule}")
        return stock(writer, name, inputs, outputs)

    replace(caffe, "_RetrieveAsCaffeModel.__call__", export)


def _broken_rule(node: Any) -> str | None:
    if node.label in ("AveragePooling2D", "MaxPoolingND"):
        for axis in windows_of(node):
            size = ceil_div(axis.fine + 2 * axis.pad - axis.kernel, axis.stride) + 1
            size -= axis.pad > 0 and (size - 1) * axis.stride >= axis.fine + axis.pad
            if size != axis.coarse:
                return f"poolings that round sizes up: it would give {size}, not {axis.coarse}"
    if (layer := layer_of(node)) is None:
        return None
    axes, is_transposed = layer.geometry(node.inputs).axes, layer.which is Pass.DECONVOLUTION
    if any(axis.dilate > 1 for axis in axes):
        return f"layers without dilation, not dilate={layer.options.dilate}"
    if len({axis.kernel for axis in axes}) > 1:
        return f"square kernels from this exporter, not {node.inputs[1].shape[2:]}"
    if is_transposed and layer.options.groups > 1:
        return f"deconvolutions of one group from this exporter, not groups={layer.options.groups}"
    for axis, stride in zip(axes, layer.options.stride, strict=True):
        unused = axis.fine + 2 * axis.pad - axis.reach  # pixels at the end that no window meets
        if not 0 <= unused < (1 if is_transposed else stride):
            return "equal pads on both ends, without outsize, output_padding or cover_all"
    return None
