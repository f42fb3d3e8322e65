import re
import runpy
import sys
import wave

import numpy as np
import pytest
import zarr
from PIL import Image
from programs import EXAMPLES, output
from reference import assert_close


@pytest.mark.parametrize("script", ["upscale_photo.py", "upscale_scan.py"])
def test_training_improves_the_held_out_score(script, tmp_path):
    scores, picture = [], tmp_path / "picture.png"
    for steps in "0", "60":
        command = [sys.executable, EXAMPLES / script, "--steps", steps, "--out", picture]
        scores.append(float(re.search(r"network: ([\d.]+) dB", printed := output(*command))[1]))
    assert re.findall(r"(\w+) +[\d.]+ ms", printed) == ["Chainer", "patched", "frozen"]
    assert scores[1] > scores[0] + 0.3
    with Image.open(picture) as image:
        sheet = np.asarray(image, float)[28:]
    # Interpolation, the network and the original, with gaps of 6 pixels.
    cubic, network, original = (
        each[:, :-6] for each in np.split(np.pad(sheet, [(0, 0), (0, 6), (0, 0)]), 3, 1)
    )
    assert 0 < abs(network - original).mean() < original.std() / 3 and (network != cubic).any()


@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "RGBA")])
def test_waifu2x(tmp_path, channels, mode):
    # These weights pass the picture through, and repeat each pixel.
    identity, weights = np.eye(channels, dtype="f")[..., None, None], {}
    for number in range(1, 7):
        weights[f"conv{number}/W"] = np.pad(identity, [(0, 0)] * 2 + [(1, 1)] * 2)
        weights[f"conv{number}/b"] = np.zeros(channels, "f")
    weights["conv7/W"] = identity * np.pad(np.ones((2, 2), "f"), 1)
    np.savez(tmp_path / "weights.npz", **weights)
    pixels = np.random.default_rng(0).integers(256, size=(70, 45, len(mode)), dtype="uint8")
    Image.fromarray(pixels).save(tmp_path / "small.png")
    command = [sys.executable, EXAMPLES / "waifu2x.py", "weights.npz", "small.png", "large.png"]
    assert "pixels per second" in output(*command, "--tile", "32", cwd=tmp_path)
    with Image.open(tmp_path / "large.png") as large:
        assert large.mode == mode
        assert (np.asarray(large) == pixels.repeat(2, 0).repeat(2, 1))[..., :3].all()


def test_features_are_learned_and_shown(tmp_path):
    command = [sys.executable, EXAMPLES / "visualize_features.py", "--steps", "120"]
    assert int(re.match(r"\d+", output(*command, cwd=tmp_path))[0]) > 30  # Chance is 12.
    with Image.open(tmp_path / "features.png") as image:
        first, second = (np.asarray(image)[132:224, left : left + 96] for left in (0, 104))
    assert first.std() > 5 and second.std() > 5 and (first != second).any()  # two projections


def test_a_stream_into_a_wav_file(tmp_path):
    printed = output(sys.executable, EXAMPLES / "stream_audio.py", "--steps", "200", cwd=tmp_path)
    assert float(re.search(r"noise: ([-\d.]+) dB", printed)[1]) > 10
    assert "delay: 5 input samples" in printed and "real-time factor" in printed
    with wave.open(str(tmp_path / "stream_audio.wav")) as file:
        assert file.getnframes() == 4 * file.getframerate()


def test_zarr_to_zarr(tmp_path):
    zarr.save(
        tmp_path / "small.zarr", small := np.random.default_rng(0).integers(9, size=(20, 9, 12))
    )
    command = [sys.executable, EXAMPLES / "upscale_on_dask.py", "small.zarr", "large.zarr"]
    output(*command, "--tile", "8", cwd=tmp_path)
    large = zarr.load(tmp_path / "large.zarr")
    model = runpy.run_path(EXAMPLES / "upscale_on_dask.py")["upscaler"]()
    assert_close(large, model(small[None, None].astype("f")).array[0, 0])
