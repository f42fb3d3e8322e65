"""Show that the memory of tiled inference follows the tile, not the input. Linux only."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import chainer
import numpy as np

import chainer_deconv
import chainer_deconv.links as L
from benchmarks import report
from benchmarks.machine import Machine
from chainer_deconv import devices

TILE, SIZES = 256, [(1024, 1024), (4096, 2560)]


def measure(model: chainer.Link, size: tuple[int, int], folder: Path) -> list[str]:
    np.save(folder / "x.npy", np.random.default_rng(0).random((1, 3, *size), "f"))
    x, machine = np.load(folder / "x.npy", "r"), Machine(False, "float32", False)
    out = np.lib.format.open_memmap(folder / "y.npy", "w+", "f", (1, 3, 2 * size[0], 2 * size[1]))
    start = time.perf_counter()
    peak = machine.peak_bytes(lambda: chainer_deconv.tiled(model, x, TILE, out))
    rate = size[0] * size[1] / (time.perf_counter() - start)
    devices.CPU.pool.release()  # Blocks from before would not count.
    tracemalloc.start()
    chainer_deconv.tiled(model, x, TILE, out)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    cells = (x.nbytes + out.nbytes) / 2**20, allocated / 2**20, peak / 2**20, rate / 1e6
    return [f"{size[0]} x {size[1]}", *map(report.number, cells)]


def main() -> None:
    model = chainer.Sequential(
        chainer.links.Convolution2D(3, 64, 3, pad=1),
        chainer.functions.relu,
        L.Deconvolution2D(64, 3, 4, 2, 1),
    )
    rows = [
        [
            "input",
            "files, MiB",
            "peak allocated, MiB",
            "peak resident, MiB",
            "million pixels per second",
        ]
    ]
    with chainer_deconv.patch(), tempfile.TemporaryDirectory() as folder:
        rows += [measure(model, size, Path(folder)) for size in SIZES]
    print(report.rst_table(rows))


if __name__ == "__main__":
    main()
