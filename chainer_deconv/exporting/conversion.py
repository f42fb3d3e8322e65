"""What converters must know of the run whose graph they convert, and the graph does not say."""

import contextvars
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np
from chainer.functions.pooling.upsampling_2d import Upsampling2D

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.pooling import MaxUnpoolingND, source_of
from chainer_deconv.graph.recognition import function_of
from chainer_deconv.tracing.trace import Origin


class Conversion(chainer.FunctionHook):
    name = __name__

    def __init__(self, varying: set[tuple[str, str]] | None = None) -> None:
        """With free sizes, `varying` has the labels and lines of nodes whose options follow
        them."""
        self.varying, self.has_free_sizes = varying or set(), varying is not None
        self.lines: dict[Any, str] = {}  # by node, in the order of their calls
        self.with_outsize: set[Any] = set()
        self.with_noise: set[Any] = set()  # those that were given it, and so draw none
        self.poolings: dict[Any, Any] = {}  # by the unpooling that takes their indices
        # The conversion fills these, by the names in the ONNX graph.
        self.origins: dict[str, Origin] = {}
        self.context: Any = None
        self.results = list[Any]()  # in the model's order
        self.shapes: dict[str, Shape] = {}

    def forward_preprocess(self, node: Any, inputs: Sequence[Array]) -> None:
        function = function_of(node)
        # Afterwards, Chainer's nodes have an outsize even if they were given none.
        sizes = [getattr(node, name, None) for name in ("outs", "outh", "outw")]
        sizes += getattr(getattr(function, "_options", None), "outsize", ())
        if isinstance(node, MaxUnpoolingND) or any(size is not None for size in sizes):
            self.with_outsize.add(function)
        if any(np.ndim(getattr(node, name, 0)) for name in ("mask", "eps")):
            self.with_noise.add(node)
        if isinstance(node, Upsampling2D | MaxUnpoolingND):
            self.poolings[node] = source_of(node, self.lines)
        self.lines[node] = calling_line()

    def deleted(self, function: None) -> None:
        for each in self.lines, self.with_outsize, self.with_noise, self.poolings:
            each.clear()  # They hold the run's arrays.

    def connect_indices(self) -> None:
        """Indices are plain arrays. Give each unpooling its pooling's input, to find them again."""
        for node in self.lines:
            if (pooling := self.poolings.get(node)) and pooling.inputs and node.inputs:
                node.inputs = node.inputs[0], pooling.inputs[0]
            if self.poolings and node.inputs:  # The exporter orders nodes by rank.
                node.rank = max(each.rank for each in node.inputs)
                for output in filter(None, (each() for each in node.outputs)):
                    output.creator_node = node


active: contextvars.ContextVar[Conversion] = contextvars.ContextVar("conversion")


def current() -> Conversion:
    return active.get(None) or Conversion()  # Converters can be called without an export.
