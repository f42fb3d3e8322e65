import re
import subprocess
import sys

import pytest
from PIL import Image
from programs import EXAMPLES


@pytest.mark.parametrize("script", ["upscale_photo.py", "upscale_scan.py"])
def test_training_improves_the_held_out_score(script, tmp_path):
    scores, picture = [], tmp_path / "picture.png"
    for steps in "0", "60":
        command = [sys.executable, EXAMPLES / script, "--steps", steps, "--out", picture]
        output = subprocess.check_output(command, text=True)
        scores.append(float(re.search(r"network: ([\d.]+) dB", output)[1]))
    assert scores[1] > scores[0] + 0.3
    with Image.open(picture) as image:
        assert image.width > image.height
