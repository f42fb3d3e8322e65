"""The steps around every layer: applying a node, and walking back through the graph."""

from typing import Any

import chainer
from chainer.functions.array.broadcast import BroadcastTo
from chainer.functions.array.split_axis import SplitAxis
from chainer.functions.array.transpose import Transpose
from chainer.functions.math.average import Mean
from chainer.functions.math.sum import Sum

from chainer_deconv.graph import backward
from chainer_deconv.graph.compiled import steps
from chainer_deconv.patching.table import Row, layer


def _apply(stock: Any, self: Any, inputs: Any) -> Any:
    outputs = steps.apply(self, inputs)
    return stock(self, inputs) if outputs is NotImplemented else outputs


ROWS = [
    Row(chainer.FunctionNode, {"apply": _apply}),
    Row(chainer._backprop, {"_backprop_to_all": backward.walk}),
    # These have no kernels here, but type checks that take as long as they do.
    layer(BroadcastTo, None, options="_shape"),
    layer(Mean, None, options="axis keepdims"),
    layer(SplitAxis, None, options="axis indices sections"),
    layer(Sum, None, options="axis keepdims"),
    layer(Transpose, None, options="axes"),
]
