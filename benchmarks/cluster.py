"""Show that a Dask worker's memory does not follow the volume's size. Linux only."""

import resource
import tempfile
import time
from pathlib import Path

import distributed
import numpy as np
import zarr

from benchmarks import report
from examples.upscale_on_dask import upscale

TILE, SHAPES = 64, [(256, 256, 256), (2560, 256, 256), (576, 576, 512)]


def measure(shape: tuple[int, ...], folder: Path) -> list[str]:
    source = zarr.create(shape, chunks=TILE, dtype="u1", store=folder / "x.zarr")
    for start in range(0, shape[0], TILE):
        source[start : start + TILE] = np.random.randint(256, size=(TILE, *shape[1:]), dtype="u1")
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        start = time.perf_counter()
        upscale(folder / "x.zarr", folder / "y.zarr", TILE)
        seconds = time.perf_counter() - start
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    cells = 8 * 4 * source.size / 2**20, max(peaks.values()), seconds
    return [" x ".join(map(str, shape)), *map(report.number, cells)]


def main() -> None:
    rows = [["input", "result, MiB", "a worker's peak, MiB", "seconds"]]
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(shape, Path(folder)))
    print(report.rst_table(rows))


if __name__ == "__main__":
    main()
