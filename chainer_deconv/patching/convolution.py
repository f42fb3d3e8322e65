"""Run Chainer's own convolutions and deconvolutions, which all end in four classes of node."""

import copy
import functools
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, cast

from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.devices import device_of
from chainer_deconv.graph.checks import INPUT_NAMES
from chainer_deconv.graph.gradients import PASSES, Variables, gradients
from chainer_deconv.graph.quick import plain_arrays
from chainer_deconv.graph.recognition import STOCK_2D, STOCK_ND, Layer, layer_of
from chainer_deconv.graph.runners import Runner
from chainer_deconv.operators import channel_sum, convolution, copying
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, Role
from chainer_deconv.patching.table import ANYWHERE, BACKWARD, FORWARD, Row, decline


def _plan_forward(node: Any, inputs: Sequence[Array]) -> Runner:
    which, geometry = _pass_of(node, inputs, inputs)
    noted, dtype = _noted(node, which, geometry, inputs), inputs[0].dtype
    call = _has_work(geometry) and convolution.prepare(which, geometry, dtype, inputs)

    def forward(node: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        outputs = call and call(inputs, convolution.NO_SLOPE)
        vars(node).update(noted)
        return outputs or [convolution.run(which, geometry, dtype, *inputs)]

    return forward


def _forward(node: Any, inputs: Sequence[Array]) -> Any:
    """A back end's refusal is the user's to see."""
    try:
        forward = _plan_forward(node, inputs)
    except ArgumentError as reason:
        return decline(node, reason)
    with device_of(inputs[0]).current():
        return tuple(forward(node, inputs))


def _plan_backward(node: Any, arrays: Sequence[Array]) -> Runner | None:
    """The rule of gradients.py, on x, W and gy."""
    which, geometry = _pass_of(node, node.inputs, arrays)
    roles = (*which.operands, which.result)
    if not _has_work(geometry) or [each.shape for each in arrays] != [*map(geometry.shape, roles)]:
        return None
    steps: list[Any] = []
    pick: itemgetter[Any]
    for role, x in zip(roles, node.inputs, strict=False):
        if role is which.result:  # Its input is the bias.
            call, pick = channel_sum.prepare(arrays[2], x.dtype), itemgetter(slice(2, 3))
        else:
            pick = itemgetter(*map(roles.index, PASSES[role].operands))
            call = convolution.prepare(PASSES[role], geometry, x.dtype, pick(arrays))
        steps.append((call if x.requires_grad else None, pick))

    def backward(node: Any, arrays: Sequence[Array]) -> Sequence[Array]:
        arrays = *arrays[:2], copying.readable(arrays[2])
        return [call and call(pick(arrays), convolution.NO_SLOPE)[0] for call, pick in steps]

    return backward


def _has_work(geometry: Geometry) -> bool:
    return all(0 not in geometry.shape(role) for role in Role)


def _backward(node: Any, indexes: Sequence[int], grad_outputs: Variables) -> Any:
    operands = node.get_retained_inputs()[:2]
    try:
        which, geometry = _pass_of(node, node.inputs, (*operands, *grad_outputs))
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


def _noted(node: Any, which: Pass, geometry: Geometry, inputs: Sequence[Array]) -> dict[str, Any]:
    """What a forward pass sets. Exporters read it, and so does Chainer after ``unpatch``."""
    noted: dict[str, Any] = {"_input_indexes_to_retain": (0, 1)}
    if which is Pass.DECONVOLUTION:
        twin, (x, W) = copy.copy(node), inputs[:2]
        if isinstance(node, STOCK_2D):
            noted["outh"], noted["outw"] = twin.outh, twin.outw = geometry.fine_size
            twin._set_cover_all(x.shape, W.shape)
        else:
            noted["outs"] = twin.outs = geometry.fine_size
            twin._set_cover_all(x, W)
        noted["cover_all"] = twin.cover_all
    return noted


ROWS = [
    *(Row(kind, FORWARD, _forward, _plan_forward) for kind in STOCK_2D),
    *(Row(kind, ANYWHERE, _forward, _plan_forward) for kind in STOCK_ND),
    *(Row(kind, BACKWARD, _backward, _plan_backward) for kind in (*STOCK_2D, *STOCK_ND)),
]
