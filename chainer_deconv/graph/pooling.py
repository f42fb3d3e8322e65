"""The nodes of max pooling with switches, and the windows of any pooling, Chainer's or ours."""

from collections.abc import Iterable, Sequence
from typing import Any

import chainer

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.quick import Variables
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators.convolution.geometry import Axis
from chainer_deconv.operators.resampling.switches import pool, unpool


class MaxPoolingWithSwitchesND(chainer.FunctionNode):
    layer: Layer | None = None  # its options, if x alone has decided the switches

    def __init__(self, switches: Array, axes: Sequence[Axis] = ()) -> None:
        self.switches, self.axes = switches, axes  # A gradient has no axes.

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (pool(inputs[0], self.switches),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxUnpoolingND(self.switches, self.inputs[0].shape[2:]).apply(grad_outputs)


class MaxUnpoolingND(chainer.FunctionNode):
    axes: Sequence[Axis] = ()  # those of the pooling, if tiled() has found it

    def __init__(self, switches: Array, size: Shape) -> None:
        self.switches, self.size = switches, size

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        return (unpool(inputs[0], self.switches, self.size),)

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        return MaxPoolingWithSwitchesND(self.switches).apply(grad_outputs)


def steps_of(node: Any) -> list[tuple[Any, Any, Any]]:
    """Each axis's kernel, stride and pad, for a pooling of Chainer's or one of its inverses."""
    if hasattr(node, "kh"):
        return [(node.kh, node.sy, node.ph), (node.kw, node.sx, node.pw)]
    return [*zip(node.ksize, node.stride, node.pad, strict=True)]


def takes_short_cut(node: Any, size: Shape, outsize: Shape) -> bool:
    """Whether Chainer's 2-D unpooling crops whole pixels of its input, and then repeats them."""
    fits = all(
        p % 2 == 0 and out == k * (n - p)
        for (k, _, p), n, out in zip(steps_of(node), size, outsize, strict=True)
    )
    return fits and (node.sx, node.sy) == (node.kh, node.kw)


def source_of(unpooling: Any, nodes: Iterable[Any]) -> Any:
    """The pooling whose indices it takes, whole or cut off at the end, or None."""
    name = "switches" if isinstance(unpooling, MaxUnpoolingND) else "indexes"
    taken = getattr(unpooling, name)
    for node in nodes:
        made: Any = getattr(node, name, None) if type(node).__name__.startswith("MaxPool") else None
        if type(made) is type(taken) and made.strides == taken.strides:
            corner = (slice(1),) * made.ndim
            if chainer.backend.get_array_module(made).may_share_memory(made[corner], taken[corner]):
                fits = name == "indexes" or (
                    made.shape == taken.shape and [a.fine for a in node.axes] == [*unpooling.size]
                )
                return node if fits else None
    return None


def windows_of(node: Any) -> list[Axis]:
    """For a pooling, or one of Chainer's inverses, that is in a graph."""
    if isinstance(node, MaxPoolingWithSwitchesND):
        return list(node.axes)
    kernel, stride, pad = zip(*steps_of(node), strict=True)
    if getattr(node, "_use_int_scale_forward", False):  # That short cut crops whole input pixels.
        pad = tuple(p // 2 * k for p, k in zip(pad, kernel, strict=True))
        stride = kernel
    result = node.outputs[0]() or node.indexes  # A model may use only the indices.
    sizes = [node.inputs[0].shape[2:], result.shape[2:]]
    coarse, fine = sizes if type(node).__name__.startswith("U") else sizes[::-1]
    axes = zip(coarse, fine, kernel, stride, [1] * len(kernel), pad, strict=True)
    return [Axis(*map(int, axis)) for axis in axes]
