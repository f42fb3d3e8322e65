"""Make two runs take the same side at every ReLU, max pooling and absolute error.

Among millions of activations a few lie within rounding error of a kink, where the gradient jumps.
Those few outweigh every other difference, also between stock Chainer's float32 and float64.
"""

import collections
from typing import Any

import chainer

_RELUS = "ReLU", "LeakyReLU"


class Gates(chainer.FunctionHook):
    """Records in its first block, and replays in the second."""

    def __init__(self) -> None:
        self.sides: collections.deque[Any] = collections.deque()
        self.is_replaying, self.flips = False, 0

    def deleted(self, function: None) -> None:
        self.is_replaying = True

    def forward_preprocess(self, function: Any, inputs: Any) -> None:
        if function.label in _RELUS:
            (x,) = inputs
            wanted = self._side(x > 0)
            xp = chainer.backend.get_array_module(x)
            xp.copyto(x, wanted.astype(x.dtype) * 1e-30, where=wanted != (x > 0))

    def forward_postprocess(self, function: Any, inputs: Any) -> None:
        if function.label == "MaxPoolingND":
            function.indexes = self._side(function.indexes)
        if function.label == "MeanAbsoluteError":
            function.diff = (2 * self._side(function.diff > 0) - 1).astype(function.diff.dtype)

    def _side(self, own: Any) -> Any:
        if not self.is_replaying:
            self.sides.append(own)
            return own
        self.flips += int((own != self.sides[0]).sum())
        return self.sides.popleft()
