"""Show what a network responds to, by projecting its strongest activations back to pixels.

The network has the first layers of ZF-Net, narrower, and learns which photo a patch comes from. The
way back is that of Zeiler and Fergus (2014): unpool, rectify and deconvolve with the same filters.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import chainer
import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from tqdm import trange

import chainer_deconv
import chainer_deconv.functions as F
import chainer_deconv.links as L
from chainer_deconv import ops

PHOTOS = "astronaut", "chelsea", "coffee", "rocket", "brick", "grass", "gravel", "camera"
SIDE, BATCH = 96, 32
CHANNELS, BEST, ZOOM = 10, 2, 96  # shown of each layer; patches for each; pixels of a panel

relu = chainer.functions.relu
Undo = Callable[[chainer.Variable], chainer.Variable]


class Network(chainer.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.first = chainer.links.Convolution2D(3, 24, 7, 2, 3, initialW=_normal(0.02))
            self.second = chainer.links.Convolution2D(24, 32, 5, 2, 2, initialW=_normal(0.02))
            self.third = L.LocalConvolutionND(2, 32, 16, in_size=6, ksize=3)
            self.score = chainer.links.Linear(16, len(PHOTOS))

    def features(self, h: np.ndarray) -> list[tuple[chainer.Variable, list[Undo]]]:
        """Each layer's activations, with the steps that lead back from them, last first."""
        layers, way_back = [], []
        for link in self.first, self.second:
            steps = {"stride": link.stride, "pad": link.pad, "outsize": h.shape[2:]}
            way_back = [lambda g, W=link.W, s=steps: F.deconvolution_nd(relu(g), W, **s), *way_back]
            h = relu(link(h))
            layers.append((h, way_back))
            size = h.shape[2:]
            h, switches = F.max_pooling_with_switches_nd(h, 3, 2)
            way_back = [lambda g, s=switches, size=size: F.max_unpooling_nd(g, s, size), *way_back]
            h = F.response_normalization_nd(h, 5, 0.04, 0.5)
        way_back = [lambda g: F.local_deconvolution_nd(g, self.third.W), *way_back]
        return [*layers, (relu(self.third(h)), way_back)]

    def forward(self, x: np.ndarray) -> chainer.Variable:
        return self.score(chainer.functions.mean(self.features(x)[-1][0], (2, 3)))


def _normal(scale: float) -> chainer.Initializer:
    return chainer.initializers.Normal(scale)


def draw(photos: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Patches, (count, 3, SIDE, SIDE), and the photo that each comes from."""
    labels, patches = np.random.randint(len(photos), size=count).astype("i"), []
    for label in labels:
        top, left = np.random.randint(np.subtract(photos[label].shape[1:], SIDE))
        patches.append(photos[label][:, top : top + SIDE, left : left + SIDE])
    return np.stack(patches), labels


def centred(patches: np.ndarray) -> np.ndarray:
    """Without the colour of its surroundings, a pixel tells only of edges and texture."""
    means = np.full((3, 1, 9, 9), 1 / 81, "f")
    padded = np.pad(patches, [(0, 0), (0, 0), (4, 4), (4, 4)], "reflect")
    return 10 * (patches - ops.convolution(padded, means, groups=3))


def train(photos: list[np.ndarray], steps: int) -> Network:
    model = Network()
    optimizer = chainer.optimizers.AdamW(2e-3, weight_decay_rate=2e-3).setup(model)
    for _ in trange(steps, desc="training", unit="step", mininterval=0.5):
        patches, labels = draw(photos, BATCH)
        model.cleargrads()
        chainer.functions.softmax_cross_entropy(model(centred(patches)), labels).backward()
        optimizer.update()
    return model


def project(model: Network, patch: np.ndarray, layer: int, channel: int) -> list[np.ndarray]:
    """The pixels under a channel's strongest activation, and what that makes of them."""
    activations, way_back = model.features(centred(patch[None]))[layer]
    own = activations.array[0, channel]
    pixel, h = np.unravel_index(own.argmax(), own.shape), np.zeros_like(activations.array)
    h[(0, channel, *pixel)] = 1
    for undo in way_back:
        h = undo(h)
    projection = h.array[0] / (2 * abs(h.array).max() or 1) + 0.5
    side = (7, 27, 75)[layer]  # of the receptive field
    centre = np.array(pixel) * (2, 8, 16)[layer] + (0, 2, 26)[layer]
    top, left = np.clip(centre - side // 2, 0, SIDE - side)
    return [each[:, top : top + side, left : left + side] for each in (patch, projection)]


def picture(model: Network, patches: np.ndarray) -> Image.Image:
    step, band = ZOOM + 4, 2 * BEST * (ZOOM + 4) + 28
    sheet = Image.new("RGB", (CHANNELS * step - 4, 3 * band - 4), "white")
    for layer, (activations, _) in enumerate(model.features(centred(patches))):
        title = (
            f"layer {layer + 1}: for {CHANNELS} channels, the best patches and their projections"
        )
        ImageDraw.Draw(sheet).text((4, layer * band + 4), title, "black", font_size=16)
        peaks = activations.array.max((2, 3))  # (patches, channels)
        for column, channel in enumerate(np.argsort(-peaks.max(0))[:CHANNELS]):
            best = patches[np.argsort(-peaks[:, channel])[:BEST]]
            panels = [panel for patch in best for panel in project(model, patch, layer, channel)]
            for row, panel in enumerate(panels):
                small = Image.fromarray((panel.transpose(1, 2, 0) * 255).round().astype("uint8"))
                corner = column * step, layer * band + 28 + row * step
                sheet.paste(small.resize((ZOOM, ZOOM), Image.Resampling.NEAREST), corner)
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default="features.png", help="default: %(default)s")
    arguments = parser.parse_args()
    if not arguments.out.parent.is_dir():
        parser.error(f"--out {arguments.out}: its folder does not exist")
    np.random.seed(0)
    chainer_deconv.patch()
    loaded = (Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in PHOTOS)
    photos = [np.asarray(each, "f").transpose(2, 0, 1) / 255 for each in loaded]
    model = train(photos, arguments.steps)
    patches, labels = draw(photos, 400)
    with chainer.no_backprop_mode():
        right = model(centred(patches)).array.argmax(1) == labels
        print(f"{right.mean():.0%} of new patches are put in the right photo")
        picture(model, patches).save(arguments.out, "PNG")
    print("saved", arguments.out)


if __name__ == "__main__":
    main()
