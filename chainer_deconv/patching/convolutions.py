"""Run Chainer's own convolutions and deconvolutions, which all end in four classes of node."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from chainer.backends import intel64

from chainer_deconv import dispatch
from chainer_deconv.arguments import ArgumentError
from chainer_deconv.arrays import Array, check_dtype
from chainer_deconv.functions.checks import INPUT_NAMES
from chainer_deconv.functions.gradients import Variables, gradients
from chainer_deconv.functions.quick import plain_arrays
from chainer_deconv.functions.recognition import STOCK_2D, STOCK_ND, layer_of
from chainer_deconv.geometry import Geometry, Pass

_log = logging.getLogger("chainer_deconv")


def _forward(node: Any, inputs: Sequence[Array]) -> tuple[Array] | None:
    if not (served := _served(node, inputs, inputs)):
        return None
    which, geometry = served
    if which is Pass.DECONVOLUTION:
        _note_output_size(node, geometry, *inputs[:2])
    node.retain_inputs((0, 1))
    return (dispatch.run(which, geometry, inputs[0].dtype, *inputs),)


def _backward(node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Variables | None:
    operands = node.get_retained_inputs()[:2]
    if not (served := _served(node, node.inputs, (*operands, *grad_outputs))):
        return None
    dtypes = [each.dtype for each in node.inputs]
    return gradients(*served, operands, dtypes, grad_outputs[0], indexes)


def _served(node: Any, inputs: Sequence[Any], data: Sequence[Any]) -> tuple[Pass, Geometry] | None:
    """None for what stays with Chainer. That includes bad arguments, so its errors stay as well."""
    try:
        _check_servable(node, inputs, data)
        layer = layer_of(node)
        return layer and (layer.which, layer.geometry(inputs))
    except ArgumentError as reason:
        _log.info("%s stays with Chainer: %s", node.label, reason)
        return None


def _check_servable(node: Any, inputs: Sequence[Any], data: Sequence[Any]) -> None:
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


METHODS: dict[tuple[type, str], Callable[..., Any]] = {
    **{(kind, name): _forward for kind in STOCK_2D for name in ("forward_cpu", "forward_gpu")},
    **{(kind, "forward"): _forward for kind in STOCK_ND},
    **{(kind, "backward"): _backward for kind in (*STOCK_2D, *STOCK_ND)},
}
