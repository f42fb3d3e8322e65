"""ChainerMN, on a real MPI."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
from programs import COMMAND, EXAMPLES, output

from chainer_deconv.devices.cpu import cores

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"


def on_two_ranks(code):
    """What rank 0 gathers of each rank's `result`."""
    before = "import chainer, chainermn\nworld = chainermn.create_communicator('naive')\n"
    after = "\nresults = world.gather_obj(result)\nworld.rank or print(results)"
    program = before + textwrap.dedent(code) + after
    return output(MPIEXEC, "-n", "2", sys.executable, "-c", program, OMP_NUM_THREADS="")


def test_two_ranks_reach_the_weights_of_one(tmp_path):
    script = [EXAMPLES / "train_on_ranks.py", "--steps", "12", "--out"]
    output(sys.executable, *script, tmp_path / "one.npz")  # stock Chainer
    log = output(MPIEXEC, "-n", "2", *COMMAND, "run", *script, tmp_path / "two.npz")
    first, last = map(float, re.findall(r"error ([\d.]+)", log))
    assert last < first / 2
    with np.load(tmp_path / "one.npz") as one, np.load(tmp_path / "two.npz") as two:
        assert len(one.files) == 8
        for name in one.files:
            np.testing.assert_allclose(two[name], one[name], rtol=1e-4, atol=1e-6)


def test_multi_node_iterator():
    code = """
        import numpy
        own = chainer.iterators.SerialIterator(numpy.arange(6.0) + world.rank, 2, shuffle=False)
        shared = chainermn.iterators.create_multi_node_iterator(own, world)
        result = shared.next(), round(shared.epoch_detail, 2)
    """
    assert on_two_ranks(code) == str([([0.0, 1.0], 0.33)] * 2)


def test_ranks_share_the_cores():
    code = """
        import threadpoolctl
        from chainer_deconv.devices.cpu.native import allowed_threads
        result = allowed_threads(), max(p["num_threads"] for p in threadpoolctl.threadpool_info())
    """
    share = max(cores.allowed_cores() // 2, 1)
    assert on_two_ranks(code) == str([(min(share, 64), share)] * 2)


def test_ranks_share_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CHAINER_DECONV_CACHE", str(tmp_path))
    code = """
        from chainer_deconv.core import disk_cache
        result = True
        for _ in range(200):
            disk_cache.write("key", bytes([world.rank]) * 100_000)
            result &= disk_cache.read("key") in (bytes(100_000), bytes([1]) * 100_000)
    """
    assert on_two_ranks(code) == "[True, True]"


def test_batch_normalization_over_ranks_stays_so_when_patched():
    code = """
        import numpy, chainer_deconv
        chainer_deconv.patch()
        x = chainer.Variable(numpy.full((2, 1, 4, 4), world.rank, "f"))
        y = chainermn.links.MultiNodeBatchNormalization(1, world)(x)
        chainer.functions.sum(y * world.rank).backward()
        result = round(float(y.array.mean()), 2), round(float(abs(x.grad).max()), 2)
    """
    assert on_two_ranks(code) == str([(-1.0, 0.0), (1.0, 0.0)])
