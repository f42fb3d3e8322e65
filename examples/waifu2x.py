"""Double the size of a picture of any size, with the weights of waifu2x's UpConv7.

The .npz files of the project waifu2x-chainer (models/upconv7) fit, for RGB or for one channel.
"""

import argparse
import time
import zipfile
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from PIL import Image, ImageOps

import chainer_deconv

BORDER = 7  # pixels that the network uses up on each side


class UpConv7(chainer.Chain):
    """From bytes to bytes, so that only a tile is ever held as floats."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        with np.load(weights) as archive, self.init_scope():
            for number in range(1, 7):
                W, b = archive[f"conv{number}/W"], archive[f"conv{number}/b"]
                link = L.Convolution2D(*W.shape[1::-1], 3, initialW=W, initial_bias=b)
                setattr(self, f"conv{number}", link)
            W = archive["conv7/W"]
            self.conv7 = L.Deconvolution2D(*W.shape[:2], 4, 2, 3, nobias=True, initialW=W)

    def forward(self, picture: chainer.Variable) -> chainer.Variable:
        h = F.pad(F.cast(picture, "f") / 255, [(0, 0)] * 2 + [(BORDER, BORDER)] * 2, "edge")
        for number in range(1, 7):
            h = F.leaky_relu(self[f"conv{number}"](h), 0.1)
        return F.cast(F.clip(self.conv7(h), 0.0, 1.0) * 255 + 0.5, "uint8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="an .npz file")
    parser.add_argument("picture", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tile", type=int, default=256, help="default: %(default)s")
    parser.add_argument("--backend", help="such as opencl; default: the fastest for the device")
    parser.add_argument("--gpu", type=int, default=-1, help="the CUDA GPU (default: none)")
    arguments = parser.parse_args()
    if arguments.out.suffix.lower() not in Image.registered_extensions():
        parser.error(f"{arguments.out}: must end like a picture's name, such as .png")
    if not arguments.out.parent.is_dir():
        parser.error(f"{arguments.out}: its folder does not exist")
    try:
        model = UpConv7(arguments.weights)
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        parser.error(f"{arguments.weights}: must be an .npz file of UpConv7's weights ({error})")
    Image.MAX_IMAGE_PIXELS = None  # Large pictures are the point.
    try:
        picture = ImageOps.exif_transpose(Image.open(arguments.picture))
    except OSError as error:
        parser.error(f"{arguments.picture}: must be a picture ({error})")
    try:
        upscale(model.to_device(arguments.gpu), picture, arguments).save(arguments.out)
    except (OSError, ValueError, RuntimeError) as error:
        parser.exit(1, f"error: {error}\n")
    print("saved", arguments.out)


def upscale(model: UpConv7, picture: Image.Image, arguments: argparse.Namespace) -> Image.Image:
    if picture.mode.startswith("I;16"):  # Pillow would clip these.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype("uint8"))
    pixels = np.asarray(picture.convert("RGB"))
    result = np.empty((2 * picture.height, 2 * picture.width, 3), "uint8")
    # (height, width, 3) -> (1, 3, height, width), or three samples for weights of one channel
    shape = -1, model.conv1.W.shape[1]
    x, out = (a.transpose(2, 0, 1).reshape(*shape, *a.shape[:2]) for a in (pixels, result))
    start = time.perf_counter()
    with chainer_deconv.using_backend(arguments.backend):
        chainer_deconv.tiled(model, x, arguments.tile, out, progress=True)
    print(
        f"{picture.width * picture.height / (time.perf_counter() - start):,.0f} pixels per second"
    )
    large = Image.fromarray(result)
    if picture.has_transparency_data:
        large.putalpha(picture.convert("RGBA").getchannel("A").resize(large.size))
    return large


if __name__ == "__main__":
    main()
