"""Run Chainer's own convolutions and deconvolutions, which all end in four classes of node."""

import functools
from collections.abc import Sequence
from typing import Any, cast

from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.graph.checks import INPUT_NAMES
from chainer_deconv.graph.gradients import Variables, gradients
from chainer_deconv.graph.quick import plain_arrays
from chainer_deconv.graph.recognition import STOCK_2D, STOCK_ND, Layer, layer_of
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.patching.table import FORWARD, Row, decline


def _forward(node: Any, inputs: Sequence[Array]) -> Any:
    try:
        which, geometry = _pass_of(node, inputs, inputs)
    except ArgumentError as reason:
        return decline(node, reason)
    node._found_pass = which, geometry
    if which is Pass.DECONVOLUTION:
        _note_output_size(node, geometry, *inputs[:2])
    node.retain_inputs((0, 1))
    return (convolution.run(which, geometry, inputs[0].dtype, *inputs),)


def _backward(node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
    operands = node.get_retained_inputs()[:2]
    try:
        found = vars(node).get("_found_pass")
        which, geometry = found or _pass_of(node, node.inputs, (*operands, *grad_outputs))
    except ArgumentError as reason:
        return decline(node, reason)
    dtypes = [each.dtype for each in node.inputs]
    return gradients(which, geometry, operands, dtypes, grad_outputs[0], indexes)


def _pass_of(node: Any, inputs: Sequence[Any], data: Sequence[Any]) -> tuple[Pass, Geometry]:
    """Raises for what stays with Chainer. That includes bad arguments, so its errors stay too."""
    if node._is_chainerx_fallback_mode or intel64.should_use_ideep(">=auto"):
        raise ArgumentError("it runs on ChainerX or iDeep")
    if (
        getattr(node, "cudnn_fast", False)
        or any(node._input_layouts or ())
        or not plain_arrays(data)
    ):
        raise ArgumentError("it asks for another layout than channels-first NumPy or CuPy arrays")
    if _computes_for_itself(node.__class__):
        raise ArgumentError("its class overrides a method that computes")
    for name, each in zip(INPUT_NAMES, inputs, strict=False):
        check_dtype(name, each.dtype)
    layer = cast(Layer, layer_of(node))
    return layer.which, layer.geometry(inputs)


@functools.lru_cache(maxsize=256)
def _computes_for_itself(kind: type) -> bool:
    """Whether it is a subclass with its own version of a method that we would pass over."""
    own = [each for each in kind.__mro__ if each not in (*STOCK_2D, *STOCK_ND)]
    return any(name.startswith("_forward") for each in own for name in vars(each))


def _note_output_size(node: Any, geometry: Geometry, x: Array, W: Array) -> None:
    """Exporters read these attributes, and so does Chainer's backward pass after ``unpatch``."""
    if isinstance(node, STOCK_2D):
        node.outh, node.outw = geometry.fine_size
        node._set_cover_all(x.shape, W.shape)
    else:
        node.outs = geometry.fine_size
        node._set_cover_all(x, W)


ROWS = [
    *(Row(kind, FORWARD, _forward) for kind in STOCK_2D),
    *(Row(kind, ("forward",), _forward) for kind in STOCK_ND),
    *(Row(kind, ("backward",), _backward) for kind in (*STOCK_2D, *STOCK_ND)),
]
