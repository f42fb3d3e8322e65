"""Activation functions, as pointwise formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from chainer.functions.activation.leaky_relu import LeakyReLU, _LeakyReLUGrad
from chainer.functions.activation.relu import ReLU, ReLUGrad2

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError, Refusal
from chainer_deconv.operators import pointwise
from chainer_deconv.patching.table import FORWARD, Row, decline, obstacle


def _formula(name: str, saved: str | None = None, option: str | None = None) -> Callable[..., Any]:
    """A backward node has `saved` the forward one's output. An `option` must be positive."""

    def forward(node: Any, inputs: Sequence[Array]) -> Any:
        arrays = (inputs[0], getattr(node, saved)) if saved else inputs
        if reason := obstacle(*arrays):
            return decline(node, reason)
        # Chainer rounds it to the array's type.
        scalar = float(arrays[0].dtype.type(getattr(node, option))) if option else 1
        if not scalar > 0:
            return decline(node, f"its {option} is not positive")
        try:
            result = pointwise.run(name, *arrays, scalar=scalar)
        except (ArgumentError, Refusal) as refusal:
            return decline(node, refusal)
        if not saved:
            node.retain_outputs((0,))
        return (result,)

    return forward


ROWS = [
    Row(ReLU, FORWARD, _formula("relu")),
    Row(ReLUGrad2, FORWARD, _formula("relu_gradient", saved="b")),
    Row(LeakyReLU, FORWARD, _formula("leaky_relu", option="slope")),
    Row(_LeakyReLUGrad, FORWARD, _formula("leaky_relu_gradient", saved="cond", option="slope")),
]
