"""The same steps in PyTorch, on layers copied from the Chainer models with their weights."""

from collections.abc import Callable
from typing import Any

import chainer
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[..., list[Tensor]]

_ACTIVATIONS = {"relu": nn.ReLU(), "leaky_relu": nn.LeakyReLU(0.2), "tanh": nn.Tanh()}


def translate(link: Any, ndim: int) -> nn.Module:
    if isinstance(link, chainer.Sequential):
        return nn.Sequential(*(translate(each, ndim) for each in link))
    if not isinstance(link, chainer.Link):
        return _ACTIVATIONS[link.__name__]
    if isinstance(link, chainer.links.BatchNormalization):
        return getattr(nn, f"BatchNorm{ndim}d")(link.gamma.size, link.eps)
    W, upward = link.W.array, type(link).__name__.startswith("Deconvolution")
    kind = getattr(nn, f"Conv{'Transpose' * upward}{ndim}d")
    channels = W.shape[:2] if upward else W.shape[1::-1]
    stride, pad = (np.broadcast_to(each, ndim).tolist() for each in (link.stride, link.pad))
    layer = kind(*channels, W.shape[2:], stride, pad, bias=link.b is not None)
    layer.weight.data = torch.tensor(W)
    if link.b is not None:
        layer.bias.data = torch.tensor(link.b.array)
    return layer


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def dcgan(model: Any, device: str) -> Step:
    generator, critic = (translate(part, 2).to(device) for part in (model.generator, model.critic))
    optimizers = [
        torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999), fused=True)
        for part in (generator, critic)
    ]

    def step(noise: Tensor, real: Tensor) -> list[Tensor]:
        fake = generator(noise)
        fooled = descend(optimizers[0], F.softplus(-critic(fake)).mean())
        loss = (F.softplus(-critic(real)) + F.softplus(critic(fake.detach()))).mean()
        return [fooled, descend(optimizers[1], loss)]

    return step


def unet_3d(model: Any, device: str) -> Step:
    net = nn.ModuleDict({link.name: translate(link, 3) for link in model.children()}).to(device)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)

    def step(scan: Tensor, labels: Tensor) -> list[Tensor]:
        first = net.down1(scan)
        second = net.down2(F.max_pool3d(first, 2))
        h = net.neck(F.max_pool3d(second, 2))
        h = net.up2(torch.cat([second, net.grow2(h)], 1))
        h = net.up1(torch.cat([first, net.grow1(h)], 1))
        return [descend(optimizer, F.cross_entropy(net.score(h), labels.long()))]

    return step


def upconv7(model: Any, device: str) -> Step:
    *convolutions, last = (translate(link, 2).to(device) for link in model)

    @torch.inference_mode()
    def step(h: Tensor) -> list[Tensor]:
        for convolution in convolutions:
            h = F.leaky_relu_(convolution(h), 0.1)
        return [last(h)]

    return step
