"""``chainer-deconv profile`` runs a program, and accounts for its time."""

import re

import pytest
from programs import COMMAND, attempt

# Its own layers sleep, so that their least times are known.
PROGRAM = """
import signal, subprocess, sys, time
import chainer, chainer.functions as F, chainer.links as L, numpy as np

class Inner(chainer.FunctionNode):
    def forward(self, inputs):
        time.sleep(0.1)
        return inputs
    def backward(self, indexes, gradients):
        return Inner().apply(gradients)

def slow_hook(optimizer):
    time.sleep(0.1)

optimizer = chainer.optimizers.Adam().setup(L.Deconvolution2D(64, 64, 4, 2, 1))
optimizer.add_hook(slow_hook)
import chainer_deconv; chainer_deconv.unpatch(), chainer_deconv.patch()
x = np.ones((8, 64, 64, 64), "f")
nested = lambda h: F.forget(lambda h: Inner().apply((h,))[0], h)
optimizer.update(lambda: F.sum(F.leaky_relu(nested(optimizer.target(x)), -1)))
subprocess.run([sys.executable, "-c", "import chainer"])
print(sys.argv[1:])
if "stop" in sys.argv:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.raise_signal(signal.SIGINT)
sys.exit(3)
"""


@pytest.mark.parametrize(("argument", "status"), [("--help", 3), ("stop", -2)])
def test_the_report(tmp_path, argument, status):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = attempt(*COMMAND, "profile", "program.py", argument, cwd=tmp_path)
    assert (done.returncode, done.stdout.strip()) == (status, repr([argument]))
    _, report = done.stderr.split("chainer-deconv profile: ")
    table, left = report.split("left to Chainer")
    rows = {
        line[:28].strip(): [float(line[i : i + 10].strip() or 0) for i in range(38, 78, 10)]
        for line in table.strip().splitlines()[2:]
    }
    layers, rest = rows.pop("all layers and updates"), rows.pop("the rest of the program")
    assert rows["Inner"][0] >= 100 and rows["Forget"][1] >= 100 and rows["slow_hook"][2] >= 100
    assert all(rows["Deconvolution2DFunction"][:2])
    # Nothing is counted twice.
    assert sum(row[3] for row in rows.values()) <= layers[3] + 1 and rest[3] > 0
    assert layers[3] + rest[3] == pytest.approx(1000 * float(table.split()[0]), abs=6)
    assert re.search(r"LeakyReLU .* its slope is not positive", left)
    assert re.search(r"Inner .* it has no kernel", left) and "Deconvolution" not in left
