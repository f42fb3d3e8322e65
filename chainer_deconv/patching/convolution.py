"""Run Chainer's own convolutions and deconvolutions, which all end in four classes of node."""

import functools
from collections.abc import Sequence
from typing import Any

from chainer.backends import intel64
from chainer.functions.connection.convolution_2d import Convolution2DGradW
from chainer.functions.connection.convolution_nd import ConvolutionNDGradW

from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.errors import ArgumentError, Declined
from chainer_deconv.devices import find_device
from chainer_deconv.graph import gradients, quick, rules
from chainer_deconv.graph.checks import INPUT_NAMES
from chainer_deconv.graph.quick import Variables, plain_arrays
from chainer_deconv.graph.recognition import STOCK_2D, STOCK_ND, Layer, stock_layer
from chainer_deconv.graph.rules import Arrays, Node, Rule
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.patching.conditions import require
from chainer_deconv.patching.table import Row, layer, wrapper


def _decode(node: Node, inputs: Sequence[Any]) -> tuple[Layer, Geometry]:
    """Bad arguments stay with Chainer, so its errors stay too."""
    require(not intel64.should_use_ideep(">=auto"), "it runs on iDeep")
    require(not getattr(node, "cudnn_fast", False), "it asks for another layout")
    try:
        for name, each in zip(INPUT_NAMES, inputs, strict=False):
            check_dtype(name, each.dtype)
        found = stock_layer(node.kind, node)
        return found, found.geometry(inputs)
    except ArgumentError as reason:
        raise Declined(reason) from None


def _forward(node: Node, *inputs: Array) -> Arrays:
    require(len({*map(find_device, inputs)} - {None}) == 1, "its arrays are not on one device")
    found, geometry = _decode(node, inputs)
    node.retain((0, 1))
    if found.which is Pass.DECONVOLUTION:  # Exporters read these, and so does Chainer's backward.
        if issubclass(node.kind, STOCK_2D):
            node.outh, node.outw = geometry.fine_size
        else:
            node.outs = geometry.fine_size
        pairs = zip(geometry.axes, found.options.stride, strict=True)
        node.cover_all = any(
            (a.fine + 2 * a.pad - a.span) // stride + 1 != a.coarse for a, stride in pairs
        )
    return (convolution.run(found.which, geometry, inputs[0].dtype, *inputs),)


def _backward(node: Node, *arrays: Array) -> Arrays:
    found, geometry = _decode(node, node.inputs)
    return gradients.of_arrays(found.which, geometry, node.inputs, arrays)


def _with_nodes(rule: Rule, node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
    """Unlike the other layers, it has nodes of its own for a second derivative."""
    if type(found := quick.backward(rule, node, indexes, grad_outputs)) is not str:
        return found
    if found is not quick.NEEDS_NODES or not plain_arrays(
        (*node.get_retained_inputs(), *grad_outputs)
    ):
        return found
    try:
        require(not (fault := rule.guard()), str(fault))
        operation = rules.decoded(rule, node, ())
        own, geometry = _decode(operation, operation.inputs)
        require(
            grad_outputs[0].shape == geometry.shape(own.which.result), "its inputs have changed"
        )
    except Declined as reason:
        return str(reason)
    return gradients.of_variables(own.which, geometry, node, indexes, grad_outputs[0])


def _row(kind: type, options: str, also: Sequence[type]) -> Row:
    # A back end's refusal is the user's to see.
    row = layer(kind, _forward, _backward, options, also=also, declines=(Declined,))
    assert row.rules and row.rules.backward
    row.wrappers["backward"] = wrapper(kind, row.rules.backward, _with_nodes)
    return row


_planar = functools.partial(_row, also=(*STOCK_2D, Convolution2DGradW))
_general = functools.partial(_row, also=(*STOCK_ND, ConvolutionNDGradW))
ROWS = [
    _planar(STOCK_2D[0], "sy sx ph pw dy dx groups cover_all cudnn_fast"),
    _planar(STOCK_2D[1], "sy sx ph pw dy dx groups outh outw"),
    _general(STOCK_ND[0], "ndim stride pad dilate groups cover_all"),
    _general(STOCK_ND[1], "ndim stride pad dilate groups outs"),
]
