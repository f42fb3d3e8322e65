"""What the two libraries' layers share: a layer is made at its first use, and then kept."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

LOSS_SCALE = 128  # in mixed precision


class Layers:
    """A subclass has a method for each kind of layer. Those with weights go by their order."""

    def __init__(self, optimizer: str) -> None:
        self.optimizer = optimizer
        self.parts: dict[str, list[Any]] = {}  # Each has its own optimizer.
        self.optimizers: dict[str, Any] = {}

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        self.name, self.number = name, 0
        yield

    def next(self, make: Callable[[], Any]) -> Any:
        layers = self.parts.setdefault(self.name, [])
        if self.number == len(layers):
            layers.append(make())
        self.number += 1
        return layers[self.number - 1]

    def weights(self, *shape: int, fan_in: int) -> np.ndarray:
        """He's initialisation, with the same numbers in both libraries."""
        random = np.random.default_rng([len(self.name), self.number])
        return random.standard_normal(shape, "f") * np.float32((2 / fan_in) ** 0.5)

    def conv(
        self,
        x: Any,
        width: int,
        k: int,
        stride: int = 1,
        pad: int = 0,
        dilate: int = 1,
        bias: bool = True,
    ) -> Any:
        def make() -> Any:
            kernel = (k,) * (x.ndim - 2)
            W = self.weights(width, x.shape[1], *kernel, fan_in=x.shape[1] * k ** len(kernel))
            return self.convolution(False, W, stride, pad, dilate, bias)

        return self.next(make)(x)

    def deconv(
        self, x: Any, width: int, k: int, stride: int = 1, pad: int = 0, bias: bool = True
    ) -> Any:
        def make() -> Any:
            kernel = (k,) * (x.ndim - 2)
            fan_in = x.shape[1] * (k // stride) ** len(kernel)
            W = self.weights(x.shape[1], width, *kernel, fan_in=fan_in)
            return self.convolution(True, W, stride, pad, 1, bias)

        return self.next(make)(x)

    def linear(self, x: Any, width: int) -> Any:
        return self.next(lambda: self.dense(self.weights(width, x.shape[1], fan_in=x.shape[1])))(x)
