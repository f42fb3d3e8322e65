"""Size the kernels that are built on slices.cuh, for an array of (samples, channels, pixels).

A *slice* is what one sum covers: a channel of the whole batch, or else of one sample. Few slices
are cut into many *parts*, so that they too fill the GPU.
"""

import math
from typing import Any, NamedTuple

from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value

MEASURE, CONCLUDE, JOIN = 1, 2, 4
SUMS_BYTES = 16

_BLOCKS_PER_MULTIPROCESSOR = 16
_BATCHES_PER_LAUNCH = 4  # A block is through this many in the time that a second launch takes.


class Slices(NamedTuple):
    number: int
    parts: int
    threads: int
    argument: Any

    @classmethod
    def of(cls, device: Gpu, shape: Shape, item_bytes: int, by_sample: bool = False) -> "Slices":
        (samples, channels), pixels = shape[:2], math.prod(shape[2:])
        count, rows = (samples * channels, 1) if by_sample else (channels, samples)
        is_wide = pixels % packets.width(item_bytes) == 0
        length = pixels // packets.width(item_bytes) if is_wide else pixels
        batches = packets.blocks(rows * length)
        most = ceil_div(device.limits.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR, count)
        parts = 1 if batches <= _BATCHES_PER_LAUNCH else ceil_div(batches, ceil_div(batches, most))
        warps = ceil_div(rows * length, packets.WARP * packets.IN_FLIGHT)
        numbers = parts, rows * length, length, (channels - 1) * length, int(is_wide)
        return cls(
            count, parts, min(warps * packets.WARP, packets.THREADS), by_value(numbers, "i8")
        )

    @property
    def blocks(self) -> int:
        return self.number * self.parts

    def phases(self, are_independent: bool = True) -> list[Any]:
        """One for each launch. Slices are independent if no block needs another slice's sums."""
        is_single = are_independent and self.parts == 1
        return [
            by_value(each, "i8")
            for each in ([MEASURE | CONCLUDE] if is_single else [MEASURE, CONCLUDE])
        ]
