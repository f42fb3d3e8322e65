"""A small network that doubles the size of N-dimensional data, and how to train and judge it."""

import argparse
import contextlib
import timeit
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import chainer
import numpy as np
import skimage.transform
from PIL import Image, ImageDraw
from tqdm import trange

import chainer_deconv
import chainer_deconv.links as L

BORDER = 2  # of context that the network uses up, in input pixels on each side


class Upscaler(chainer.Chain):
    """Linear interpolation, plus detail that it learns."""

    def __init__(self, ndim: int, channels: int, width: int, links: ModuleType = L) -> None:
        super().__init__()
        layer = getattr(links, f"Deconvolution{ndim}D")
        he, zero = chainer.initializers.HeNormal(fan_option="fan_out"), 0
        with self.init_scope():
            self.look = layer(channels, width, 3, pad=2, initialW=he)
            self.mix = layer(width, width, 3, pad=2, initialW=he)
            self.detail = layer(width, channels, 4, 2, pad=1, initialW=zero)
            self.smooth = layer(channels, channels, 4, 2, pad=1 + 2 * BORDER, initialW=L.Bilinear())

    def forward(self, x: np.ndarray) -> chainer.Variable:
        x = x - 0.5
        features = chainer.functions.leaky_relu(self.look(x))
        features = chainer.functions.leaky_relu(self.mix(features))
        return self.smooth(x) + 0.1 * self.detail(features) + 0.5


def parse_arguments(description: str | None, steps: int, picture: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--gpu", type=int, default=-1, help="the GPU to use (default: the CPU)")
    parser.add_argument("--steps", type=int, default=steps, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path(picture), help="default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.out.parent.is_dir():
        parser.error(f"--out {arguments.out}: its folder does not exist")
    return arguments


def shrink(data: np.ndarray) -> np.ndarray:
    """Halve (channels, pixels...) by averaging."""
    return skimage.transform.downscale_local_mean(data, (1, *[2] * (data.ndim - 1))).astype("f")


def train(
    examples: Sequence[np.ndarray], patch: int, batch: int, width: int, steps: int, gpu: int
) -> Upscaler:
    """Fit a network to random patches of the (channels, pixels...) examples."""
    np.random.seed(0)
    random, ndim = np.random.default_rng(0), examples[0].ndim - 1
    chainer.config.autotune = True
    model = Upscaler(ndim, len(examples[0]), width)
    model.to_device(gpu)
    model.device.use()
    optimizer = chainer.optimizers.Adam().setup(model)

    def draw() -> np.ndarray:
        example = examples[random.integers(len(examples))]
        starts = random.integers(np.subtract(example.shape[1:], patch) + 1)
        cut = example[(..., *[slice(start, start + patch) for start in starts])]
        return np.flip(cut, tuple(np.flatnonzero(random.integers(2, size=ndim)) + 1))

    progress = trange(steps, desc="training", unit="step", mininterval=0.5)
    for step in progress:
        large = np.stack([draw() for _ in range(batch)])
        small = shrink(large.reshape(-1, *large.shape[2:]))
        small = small.reshape(batch, -1, *small.shape[1:])
        # The outermost pixels lack a neighbour, so they do not count.
        restored = _trim(model(model.device.send(small)), 1, ndim)
        wanted = model.device.send(_trim(large, 1 + 2 * BORDER, ndim).copy())
        loss = chainer.functions.mean_absolute_error(restored, wanted)
        model.cleargrads()
        loss.backward()
        optimizer.alpha = 4e-3 * min((step + 1) / 20, 1 - step / steps)
        optimizer.update()
        if step % 25 == 0:
            progress.set_postfix(error=f"{float(loss.array):.4f}", refresh=False)
    return model


def restore(model: Upscaler, truth: np.ndarray, cubic: str) -> dict[str, np.ndarray]:
    """Shrink held-out data, enlarge it again in two ways, and print how well each does."""
    small, ndim = shrink(truth), truth.ndim - 1
    padded = np.pad(small, [(0, 0)] + [(BORDER + 1, BORDER + 1)] * ndim, mode="edge")
    with chainer.no_backprop_mode():
        learned = chainer.backend.CpuDevice().send(model(model.device.send(padded[None])).array)
    ways = {
        cubic: np.stack([skimage.transform.rescale(c, 2, order=3, mode="edge") for c in small]),
        "network": _trim(learned[0], 2, ndim).clip(0, 1),
    }
    results = {}
    for name, result in ways.items():
        label = f"{name}: {-10 * np.log10(np.mean((result - truth) ** 2)):.2f} dB"
        print("held-out PSNR,", label)
        results[label] = result
    return {**results, "original": truth}


def compare_times(model: Upscaler, data: np.ndarray) -> None:
    """Print the time that the same network takes when it is built from Chainer's own links."""
    stock = Upscaler(data.ndim - 1, *model.look.W.shape[:2], links=chainer.links)
    stock.to_device(model.device)
    stock.copyparams(model)
    x, net = model.device.send(data[None]), chainer_deconv.frozen(stock)
    to_host, times = chainer.backend.CpuDevice().send, []
    print(f"time to enlarge {' x '.join(map(str, data.shape[1:]))} pixels:")
    for name, state, run in [
        ("stock Chainer", contextlib.nullcontext, lambda: to_host(stock(x).array)),
        ("patched", chainer_deconv.patch, lambda: to_host(stock(x).array)),
        ("frozen", contextlib.nullcontext, lambda: to_host(net(x))),
    ]:
        with state(), chainer.no_backprop_mode():
            times.append(min(timeit.repeat(run, repeat=12, number=1)))
        print(f"  {name:<14}{1e3 * times[-1]:7.1f} ms{times[0] / times[-1]:6.1f} times as fast")


def save_side_by_side(panels: dict[str, np.ndarray], zoom: int, path: Path) -> None:
    """Panels are (height, width) or (height, width, 3), in [0, 1]."""
    height, width = (zoom * size for size in next(iter(panels.values())).shape[:2])
    sheet = Image.new("RGB", (len(panels) * (width + 6) - 6, height + 28), "white")
    for place, (label, panel) in enumerate(panels.items()):
        picture = Image.fromarray((panel * 255).round().astype("uint8"))
        left = place * (width + 6)
        sheet.paste(picture.resize((width, height), Image.Resampling.NEAREST), (left, 28))
        ImageDraw.Draw(sheet).text((left + 4, 4), label, "black", font_size=16)
    sheet.save(path, "PNG")
    print("saved", path)


def _trim(data: np.ndarray, pixels: int, ndim: int) -> np.ndarray:
    return data[(..., *[slice(pixels, -pixels)] * ndim)]
