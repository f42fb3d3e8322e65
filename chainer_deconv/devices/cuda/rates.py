"""How much faster a GPU's tensor cores multiply than its plain units. Cards differ tenfold."""

import functools

from chainer_deconv.core import disk_cache
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.kernels import source

SOURCE = source(["devices/cuda/rates.cu"], ITEM_BYTES=4, THREADS=256, STEPS=256)
GAINS = 1, 2, 4, 8  # NVIDIA builds them so. Rounding to these keeps noise out of the choice.
TURNS = 5  # Each takes under a millisecond.


def published_gain(capability: int) -> int:
    """Of the usual card: a data centre's, or else a GeForce."""
    return 8 if capability in (80, 90) or capability // 10 == 10 else 1


@functools.cache
def tf32_gain(device: Gpu, is_deterministic: bool) -> int:
    """It is measured once, and kept on disk. A deterministic program must not depend on a
    timing."""
    capability, key = device.limits.capability, repr(("TF32 gain", device.environment))
    if is_deterministic or capability < 80 or device.current_stream().is_capturing():
        return published_gain(capability)
    if (found := disk_cache.read(key)) not in [bytes([each]) for each in GAINS]:
        ratio = measured_gain(device)
        disk_cache.write(key, found := bytes([min(GAINS, key=lambda g: max(g / ratio, ratio / g))]))
    return found[0]


def measured_gain(device: Gpu) -> float:
    grid, arguments = (
        (8 * device.limits.multiprocessors, 256),
        (device.workspace(1024), by_value(0.5, "f")),
    )
    calls = [
        functools.partial(device.kernel(SOURCE, name), *grid, arguments)
        for name in ("plain", "tensor")
    ]
    plain, tensor = map(
        min, zip(*[[*map(device.seconds, calls)] for _ in range(TURNS)], strict=True)
    )
    return float(plain / tensor)
