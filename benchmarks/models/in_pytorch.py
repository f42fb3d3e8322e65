"""The same layers in PyTorch, with fused optimizers and activations in place."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.models.layers import Layers

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class InPytorch(Layers):
    tanh, softplus, mean = map(staticmethod, (torch.tanh, F.softplus, torch.mean))
    relu, elu, detach = map(staticmethod, (F.relu_, F.elu_, torch.detach))
    absolute_error, squared_error = map(staticmethod, (F.l1_loss, F.mse_loss))
    cross_entropy = staticmethod(F.cross_entropy)

    def __init__(self, optimizer: str, device: str, trains: bool, channels_last: bool) -> None:
        super().__init__(optimizer)
        self.device, self.trains, self.channels_last = device, trains, channels_last
        self.scaler = torch.amp.GradScaler(enabled=False)

    def send(self, array: np.ndarray) -> Tensor:
        tensor = torch.tensor(array, device=self.device)
        if not tensor.is_floating_point():
            return tensor.long()
        has_layout = self.channels_last and tensor.ndim in _CHANNELS_LAST
        return tensor.to(memory_format=_CHANNELS_LAST[tensor.ndim]) if has_layout else tensor

    def next(self, make: Any) -> Any:
        return super().next(lambda: make().to(self.device).train(self.trains))

    def convolution(
        self, upward: bool, W: np.ndarray, stride: int, pad: int, dilate: int, bias: bool
    ) -> nn.Module:
        kind = getattr(nn, f"Conv{'Transpose' * upward}{W.ndim - 2}d")
        channels = W.shape[:2] if upward else W.shape[1::-1]
        return self._with(W, kind(*channels, W.shape[2], stride, pad, dilation=dilate, bias=bias))

    def dense(self, W: np.ndarray) -> nn.Module:
        return self._with(W, nn.Linear(*W.shape[::-1]))

    def batch_norm(self, x: Tensor) -> Tensor:
        return self.next(lambda: getattr(nn, f"BatchNorm{x.ndim - 2}d")(int(x.shape[1]), 2e-5))(x)

    def group_norm(self, x: Tensor, groups: int) -> Tensor:
        return self.next(lambda: nn.GroupNorm(groups, x.shape[1]))(x)

    def leaky_relu(self, x: Tensor, slope: float, in_place: bool = True) -> Tensor:
        return F.leaky_relu(x, slope, in_place)

    def max_pool(self, x: Tensor, k: int, stride: int | None = None, pad: int = 0) -> Tensor:
        return getattr(F, f"max_pool{x.ndim - 2}d")(x, k, stride, pad)

    def average_pool(self, x: Tensor, k: int) -> Tensor:
        return F.avg_pool2d(x, int(k))

    def unpool(self, x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2)

    def resize(self, x: Tensor, size: int) -> Tensor:
        return F.interpolate(x, (size, size), mode="bilinear", align_corners=True)

    def reflect(self, x: Tensor, pad: int) -> Tensor:
        return F.pad(x, (pad, pad), "reflect")

    def concat(self, *tensors: Tensor) -> Tensor:
        return torch.cat(tensors, 1)

    def descend(self, loss: Tensor, part: str) -> Tensor:
        if part not in self.optimizers:
            self.optimizers[part] = self._optimizer(nn.ModuleList(self.parts[part]).parameters())
        self.optimizers[part].zero_grad()
        with torch.autocast(self.device, enabled=False):
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimizers[part])
            self.scaler.update()
        return loss.detach()

    def _optimizer(self, parameters: Any) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(
                parameters, 2e-4, (0.5, 0.999), fused=True, capturable=self.device == "cuda"
            )
        return torch.optim.SGD(parameters, 1e-3, 0.9, weight_decay=1e-4, fused=True)

    def _with(self, W: np.ndarray, layer: Any) -> nn.Module:
        layer.weight.data = self.send(W)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
        return layer
