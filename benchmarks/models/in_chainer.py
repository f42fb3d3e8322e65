"""The layers in stock Chainer, which knows nothing of this package."""

from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from benchmarks.models.layers import LOSS_SCALE, Layers


class InChainer(Layers):
    tanh, elu, softplus, mean, relu = map(staticmethod, (F.tanh, F.elu, F.softplus, F.mean, F.relu))
    absolute_error = staticmethod(F.mean_absolute_error)
    squared_error = staticmethod(F.mean_squared_error)
    cross_entropy = staticmethod(F.softmax_cross_entropy)

    def __init__(self, optimizer: str, device: int = -1) -> None:
        super().__init__(optimizer)
        self.device = device

    def next(self, make: Any) -> Any:
        return super().next(lambda: make().to_device(self.device))

    def convolution(
        self, upward: bool, W: np.ndarray, stride: int, pad: int, dilate: int, bias: bool
    ) -> chainer.Link:
        kind = getattr(L, f"{'Deconvolution' if upward else 'Convolution'}{W.ndim - 2}D")
        channels = W.shape[:2] if upward else W.shape[1::-1]
        return kind(*channels, W.shape[2], stride, pad, not bias, initialW=W, dilate=dilate)

    def dense(self, W: np.ndarray) -> chainer.Link:
        return L.Linear(*W.shape[::-1], initialW=W)

    def batch_norm(self, x: Any) -> Any:
        return self.next(lambda: L.BatchNormalization(x.shape[1]))(x)

    def group_norm(self, x: Any, groups: int) -> Any:
        return self.next(lambda: L.GroupNormalization(groups, x.shape[1]))(x)

    def leaky_relu(self, x: Any, slope: float, in_place: bool = True) -> Any:
        return F.leaky_relu(x, slope)

    def max_pool(self, x: Any, k: int, stride: int | None = None, pad: int = 0) -> Any:
        return F.max_pooling_nd(x, k, stride, pad, cover_all=False)

    def average_pool(self, x: Any, k: int) -> Any:
        return F.average_pooling_2d(x, k)

    def unpool(self, x: Any) -> Any:
        return F.unpooling_2d(x, 2, cover_all=False)

    def resize(self, x: Any, size: int) -> Any:
        if x.dtype == np.float16:  # Chainer resizes only float32.
            return F.cast(self.resize(F.cast(x, np.float32), size), np.float16)
        return F.resize_images(x, (size, size))

    def reflect(self, x: Any, pad: int) -> Any:
        return F.pad(x, ((0, 0), (0, 0), (pad, pad)), "reflect")

    def concat(self, *arrays: Any) -> Any:
        return F.concat(arrays)

    def detach(self, x: Any) -> Any:
        return x.array

    def descend(self, loss: chainer.Variable, part: str) -> Any:
        if part not in self.optimizers:
            self.optimizers[part] = self._optimizer(chainer.ChainList(*self.parts[part]))
        self.optimizers[part].update(lambda: loss)
        return loss.array

    def _optimizer(self, links: chainer.Link) -> chainer.Optimizer:
        if self.optimizer == "adam":
            optimizer = chainer.optimizers.Adam(2e-4, 0.5).setup(links)
        else:
            optimizer = chainer.optimizers.MomentumSGD(1e-3).setup(links)
            optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(1e-4))
        if chainer.config.dtype is chainer.mixed16:
            optimizer.use_fp32_update()
            optimizer.loss_scaling(scale=LOSS_SCALE)
        return optimizer
