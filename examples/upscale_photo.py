"""Train a 2x upscaler on scikit-image's photos, and try it on one that it has not seen."""

import numpy as np
import skimage.data
import upscaler


def load(name: str) -> np.ndarray:
    photo = getattr(skimage.data, name)()
    height, width = (size // 2 * 2 for size in photo.shape[:2])
    return np.moveaxis(photo[:height, :width], -1, 0).astype("f") / 255


def main() -> None:
    arguments = upscaler.parse_arguments(__doc__, steps=4000, picture="upscale_photo.png")
    photos = [load(name) for name in ("chelsea", "coffee", "rocket", "immunohistochemistry")]
    model = upscaler.train(photos, 48, 16, width=24, steps=arguments.steps, gpu=arguments.gpu)
    results = upscaler.restore(model, load("astronaut"), "bicubic")
    crops = {name: np.moveaxis(each[:, 300:450, 100:250], 0, -1) for name, each in results.items()}
    upscaler.save_side_by_side(crops, 3, arguments.out)
    upscaler.compare_times(model, load("astronaut"))


if __name__ == "__main__":
    main()
