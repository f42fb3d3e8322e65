"""The models. Each is written once, as a function of the `Layers` of either library.

Widths, sizes and optimizers follow the papers, unless a model says otherwise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.models.layers import Layers

Tensor = Any


def dcgan_generator(n: Layers, h: Tensor) -> Tensor:
    h = n.relu(n.batch_norm(n.deconv(h, 1024, 4, bias=False)))
    for width in 512, 256, 128:
        h = n.relu(n.batch_norm(n.deconv(h, width, 4, 2, 1, bias=False)))
    return n.tanh(n.deconv(h, 3, 4, 2, 1))


def dcgan(n: Layers, noise: Tensor, real: Tensor) -> list[Tensor]:
    def critic(h: Tensor) -> Tensor:
        with n.part("critic"):
            h = n.leaky_relu(n.conv(h, 128, 4, 2, 1), 0.2)
            for width in 256, 512, 1024:
                h = n.leaky_relu(n.batch_norm(n.conv(h, width, 4, 2, 1, bias=False)), 0.2)
            return n.conv(h, 1, 4)

    with n.part("generator"):
        fake = dcgan_generator(n, noise)
    fooled = n.descend(n.mean(n.softplus(-critic(fake))), "generator")
    loss = n.mean(n.softplus(-critic(real)) + n.softplus(critic(n.detach(fake))))
    return [fooled, n.descend(loss, "critic")]


def unet_3d(n: Layers, scan: Tensor) -> Tensor:
    """With three levels."""

    def block(h: Tensor, *widths: int) -> Tensor:
        for width in widths:
            h = n.relu(n.batch_norm(n.conv(h, width, 3, pad=1, bias=False)))
        return h

    first = block(scan, 32, 64)
    second = block(n.max_pool(first, 2), 64, 128)
    h = block(n.max_pool(second, 2), 128, 256)
    h = block(n.concat(second, n.deconv(h, 256, 2, 2)), 128, 128)
    return n.conv(block(n.concat(first, n.deconv(h, 128, 2, 2)), 64, 64), 3, 1)


def upconv7(n: Layers, h: Tensor) -> Tensor:
    """The upscaler of waifu2x."""
    for width in 16, 32, 64, 128, 256, 256:
        h = n.leaky_relu(n.conv(h, width, 3), 0.1)
    return n.deconv(h, 3, 4, 2, 3, bias=False)


def pix2pix(n: Layers, h: Tensor) -> Tensor:
    """Its generator, down to one pixel. Without dropout, whose masks would differ."""
    skips = [h := n.conv(h, 64, 4, 2, 1)]
    for width in (128, 256, 512, 512, 512, 512)[: int(h.shape[2]).bit_length() - 2]:
        skips.append(
            h := n.batch_norm(
                n.conv(n.leaky_relu(h, 0.2, in_place=False), width, 4, 2, 1, bias=False)
            )
        )
    h = n.conv(n.leaky_relu(h, 0.2, in_place=False), 512, 4, 2, 1)
    for skip in reversed(skips):
        h = n.concat(skip, n.batch_norm(n.deconv(n.relu(h), skip.shape[1], 4, 2, 1, bias=False)))
    return n.tanh(n.deconv(n.relu(h), 3, 4, 2, 1))


def _unet(n: Layers, h: Tensor, widths: list[int], norm: Callable[[Tensor], Tensor]) -> Tensor:
    def block(h: Tensor, width: int) -> Tensor:
        for _ in range(2):
            h = n.relu(norm(n.conv(h, width, 3, pad=1, bias=False)))
        return h

    skips = []
    for width in widths[:-1]:
        skips.append(block(h, width))
        h = n.max_pool(skips[-1], 2)
    h = block(h, widths[-1])
    for skip in reversed(skips):
        h = block(n.concat(skip, n.deconv(h, skip.shape[1], 2, 2)), skip.shape[1])
    return n.conv(h, 3, 1)


def unet_2d(n: Layers, picture: Tensor) -> Tensor:
    """At half the paper's widths, padded and with batch normalisation, as is usual now."""
    return _unet(n, picture, [32, 64, 128, 256, 512], n.batch_norm)


def grouped_unet_3d(n: Layers, scan: Tensor) -> Tensor:
    """A narrow one with group normalisation, as for batches of one or two large scans."""
    return _unet(n, scan, [16, 32, 64, 128], lambda h: n.group_norm(h, 8))


def _conv_norm(
    n: Layers, h: Tensor, width: int, k: int, stride: int = 1, dilate: int = 1
) -> Tensor:
    return n.batch_norm(n.conv(h, width, k, stride, k // 2 * dilate, dilate, bias=False))


def _stem(n: Layers, picture: Tensor) -> Tensor:
    return n.max_pool(n.relu(_conv_norm(n, picture, 64, 7, 2)), 3, 2, 1)


def _shortcut(n: Layers, h: Tensor, like: Tensor, stride: int) -> Tensor:
    return h if h.shape == like.shape else _conv_norm(n, h, like.shape[1], 1, stride)


def pspnet(n: Layers, picture: Tensor) -> Tensor:
    """Pyramid pooling, on a dilated ResNet-18."""
    h = _stem(n, picture)
    for width, first_stride, dilate in (64, 1, 1), (128, 2, 1), (256, 1, 2), (512, 1, 4):
        for stride in first_stride, 1:
            r = _conv_norm(
                n, n.relu(_conv_norm(n, h, width, 3, stride, dilate)), width, 3, 1, dilate
            )
            h = n.relu(r + _shortcut(n, h, r, stride))
    size = h.shape[2]
    levels = [n.average_pool(h, size // bins) for bins in (1, 2, 3, 6)]
    h = n.concat(h, *[n.resize(n.relu(_conv_norm(n, each, 128, 1)), size) for each in levels])
    return n.resize(n.conv(n.relu(_conv_norm(n, h, 256, 3)), 21, 1), picture.shape[2])


def residual_generator(n: Layers, noise: Tensor) -> Tensor:
    """That of the spectral normalisation paper, for 64x64 pictures, at half its widths."""
    h = n.linear(noise, 512 * 16).reshape(-1, 512, 4, 4)
    for width in 256, 128, 64, 32:
        r = n.conv(n.unpool(n.relu(n.batch_norm(h))), width, 3, pad=1)
        h = n.conv(n.relu(n.batch_norm(r)), width, 3, pad=1) + n.conv(n.unpool(h), width, 1)
    return n.tanh(n.conv(n.relu(n.batch_norm(h)), 3, 3, pad=1))


def vocoder(n: Layers, spectrogram: Tensor) -> Tensor:
    """MelGAN's generator."""
    h = n.conv(n.reflect(spectrogram, 3), 512, 7)
    for width, factor in (256, 8), (128, 8), (64, 2), (32, 2):
        h = n.deconv(n.leaky_relu(h, 0.2), width, 2 * factor, factor, factor // 2)
        for dilate in 1, 3, 9:
            r = n.conv(
                n.reflect(n.leaky_relu(h, 0.2, in_place=False), dilate), width, 3, dilate=dilate
            )
            h = n.conv(n.leaky_relu(r, 0.2), width, 1) + n.conv(h, width, 1)
    return n.tanh(n.conv(n.reflect(n.leaky_relu(h, 0.2), 3), 1, 7))


def style_transfer(n: Layers, h: Tensor) -> Tensor:
    """The feed-forward network of the perceptual losses paper, with ELU."""
    for width, *options in (32, 9, 1, 4), (64, 4, 2, 1), (128, 4, 2, 1):
        h = n.batch_norm(n.elu(n.conv(h, width, *options)))
    for _ in range(5):
        r = n.relu(n.batch_norm(n.conv(h, 128, 3, pad=1)))
        h = h + n.batch_norm(n.conv(r, 128, 3, pad=1))
    for width in 64, 32:
        h = n.batch_norm(n.elu(n.deconv(h, width, 4, 2, 1)))
    return (n.tanh(n.deconv(h, 3, 9, 1, 4)) + 1) * 127.5


def resnet50(n: Layers, picture: Tensor) -> Tensor:
    h = _stem(n, picture)
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        for stride in [1 if width == 64 else 2] + [1] * (blocks - 1):
            r = n.relu(_conv_norm(n, n.relu(_conv_norm(n, h, width, 1)), width, 3, stride))
            r = _conv_norm(n, r, 4 * width, 1)
            h = n.relu(r + _shortcut(n, h, r, stride))
    return n.linear(n.average_pool(h, h.shape[2]).reshape(-1, 2048), 1000)


class Model(NamedTuple):
    network: Callable[..., Any]
    shape: tuple[int, ...]  # of one sample
    batches: tuple[int, int]  # on a CPU and on a GPU
    loss: str | None = None  # a method of `Layers`, or "own"; None for inference
    target: tuple[int, ...] = ()  # the shape of one sample's
    optimizer: str = "adam"

    def for_inference(self, small: tuple[int, ...] | None = None) -> "Model":
        network = dcgan_generator if self.loss == "own" else self.network
        own = self._replace(network=network, loss=None)
        return own._replace(shape=small, batches=(1, 1)) if small else own

    def step(self, n: Layers, x: Tensor, *target: Tensor) -> list[Tensor]:
        """The losses of a training step, or else the output."""
        if self.loss == "own":
            return list(self.network(n, x, *target))
        with n.part("all"):
            y = self.network(n, x)
        return [n.descend(getattr(n, self.loss)(y, *target), "all") if self.loss else n.detach(y)]


# In larger batches, the 3-D columns pass 2**31 items, where Chainer's GPU kernels overflow.
MODELS = {
    "DCGAN": Model(dcgan, (100, 1, 1), (16, 128), "own", (3, 64, 64)),
    "pix2pix": Model(pix2pix, (3, 256, 256), (1, 1), "absolute_error", (3, 256, 256)),
    "ResGAN": Model(residual_generator, (128,), (16, 64), "squared_error", (3, 64, 64)),
    "U-Net": Model(unet_2d, (1, 256, 256), (2, 16), "cross_entropy", (256, 256)),
    "U-Net-3D": Model(unet_3d, (1, 32, 32, 32), (1, 8), "cross_entropy", (32, 32, 32)),
    "U-Net-3D-GN": Model(grouped_unet_3d, (1, 64, 64, 64), (1, 2), "cross_entropy", (64, 64, 64)),
    "PSPNet": Model(pspnet, (3, 192, 192), (4, 16), "cross_entropy", (192, 192), "momentum"),
    "ResNet-50": Model(resnet50, (3, 224, 224), (8, 32), "cross_entropy", (), "momentum"),
    "UpConv7": Model(upconv7, (3, 142, 142), (2, 32)),
    "vocoder": Model(vocoder, (80, 172), (1, 1)),
    "style": Model(style_transfer, (3, 512, 512), (1, 1)),
}

# The shapes of small requests, which are one sample each.
SMALL = {
    name: (*model.shape[:1], *[min(size, 32) for size in model.shape[1:]])
    for name, model in MODELS.items()
} | {
    "U-Net-3D": (1, 8, 8, 8),
    "U-Net-3D-GN": (1, 16, 16, 16),
    "PSPNet": (3, 48, 48),  # Its pyramid needs six bins.
    "vocoder": (80, 4),
}
