"""Three models, written against stock Chainer only. A step returns its losses, or its output."""

import itertools
from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L

HE = chainer.initializers.HeNormal()
SMALL = chainer.initializers.Normal(0.02)


def descend(optimizer: chainer.Optimizer, loss: chainer.Variable) -> Any:
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()
    return loss.array


class Dcgan(chainer.Chain):
    """For 64x64 pictures, with the widths of the DCGAN paper."""

    def __init__(self) -> None:
        super().__init__()
        options = {"nobias": True, "initialW": SMALL}
        up = [L.Deconvolution2D(100, 1024, 4, **options), L.BatchNormalization(1024), F.relu]
        down = [L.Convolution2D(3, 128, 4, 2, 1, initialW=SMALL), F.leaky_relu]
        for width in 512, 256, 128:
            up += [L.Deconvolution2D(2 * width, width, 4, 2, 1, **options)]
            up += [L.BatchNormalization(width), F.relu]
        for width in 256, 512, 1024:
            down += [L.Convolution2D(width // 2, width, 4, 2, 1, **options)]
            down += [L.BatchNormalization(width), F.leaky_relu]
        up += [L.Deconvolution2D(128, 3, 4, 2, 1, initialW=SMALL), F.tanh]
        down += [L.Convolution2D(1024, 1, 4, initialW=SMALL)]
        with self.init_scope():
            self.generator, self.critic = chainer.Sequential(*up), chainer.Sequential(*down)
        self.optimizers = [
            chainer.optimizers.Adam(2e-4, 0.5).setup(part) for part in (self.generator, self.critic)
        ]

    def step(self, noise: Any, real: Any) -> list[Any]:
        fake = self.generator(noise)
        fooled = descend(self.optimizers[0], F.mean(F.softplus(-self.critic(fake))))
        loss = F.mean(F.softplus(-self.critic(real)) + F.softplus(self.critic(fake.array)))
        return [fooled, descend(self.optimizers[1], loss)]


def _two_convolutions(*widths: int) -> chainer.Sequential:
    layers = []
    for c_in, c_out in itertools.pairwise(widths):
        layers += [L.Convolution3D(c_in, c_out, 3, pad=1, nobias=True, initialW=HE)]
        layers += [L.BatchNormalization(c_out), F.relu]
    return chainer.Sequential(*layers)


class UNet3d(chainer.Chain):
    """Three levels, with the widths of the 3D U-Net paper."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.down1 = _two_convolutions(1, 32, 64)
            self.down2 = _two_convolutions(64, 64, 128)
            self.neck = _two_convolutions(128, 128, 256)
            self.grow2 = L.Deconvolution3D(256, 256, 2, 2, initialW=HE)
            self.up2 = _two_convolutions(384, 128, 128)
            self.grow1 = L.Deconvolution3D(128, 128, 2, 2, initialW=HE)
            self.up1 = _two_convolutions(192, 64, 64)
            self.score = L.Convolution3D(64, 3, 1, initialW=HE)
        self.optimizer = chainer.optimizers.Adam().setup(self)

    def step(self, scan: Any, labels: Any) -> list[Any]:
        first = self.down1(scan)
        second = self.down2(F.max_pooling_3d(first, 2))
        h = self.neck(F.max_pooling_3d(second, 2))
        h = self.up2(F.concat([second, self.grow2(h)]))
        h = self.up1(F.concat([first, self.grow1(h)]))
        return [descend(self.optimizer, F.softmax_cross_entropy(self.score(h), labels))]


class UpConv7(chainer.ChainList):
    """The upscaler of waifu2x."""

    def __init__(self) -> None:
        pairs = itertools.pairwise([3, 16, 32, 64, 128, 256, 256])
        convolutions = [L.Convolution2D(*pair, 3, initialW=HE) for pair in pairs]
        super().__init__(*convolutions, L.Deconvolution2D(256, 3, 4, 2, 3, nobias=True))

    def step(self, h: Any) -> list[Any]:
        with chainer.no_backprop_mode():
            for convolution in self[:-1]:
                h = F.leaky_relu(convolution(h), 0.1)
            return [self[-1](h).array]
