"""Train a 2x upscaler on one half of nibabel's 3-D MRI scan, and try it on the other half."""

import importlib.resources

import nibabel
import numpy as np
import upscaler


def main() -> None:
    arguments = upscaler.parse_arguments(__doc__, steps=2000, picture="upscale_scan.png")
    path = importlib.resources.files("nibabel") / "tests/data/example4d.nii.gz"
    scan = nibabel.load(str(path)).get_fdata(dtype="f")[None, 28:100, :, :, 0]
    seen, held_out = np.split(scan / scan.max(), 2, axis=1)
    model = upscaler.train([seen], 22, 8, width=16, steps=arguments.steps, gpu=arguments.gpu)
    results = upscaler.restore(model, held_out, "tricubic")
    slices = {name: np.rot90(each[0, :, :, 12]).clip(0, 1) for name, each in results.items()}
    upscaler.save_side_by_side(slices, 6, arguments.out)
    upscaler.compare_times(model, held_out)


if __name__ == "__main__":
    main()
