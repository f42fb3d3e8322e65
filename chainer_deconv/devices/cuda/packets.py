"""Size the kernels that are built on packets.cuh."""

import math

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.devices import kernels
from chainer_deconv.devices.slots import ALIGNMENT

THREADS = 256
IN_FLIGHT = 4
WARP = 32


def width(item_bytes: int, length: int = 0) -> int:
    """Of the widest packet that does not straddle the end of a row of this length."""
    return math.gcd(length, ALIGNMENT // item_bytes)


def blocks(packets: int) -> int:
    return max(ceil_div(packets, THREADS * IN_FLIGHT), 1)


def source(file: str, item_bytes: int, width: int = 0, **constants: int) -> kernels.Source:
    """Without a width, packets are as wide as they can be."""
    width = width or ALIGNMENT // item_bytes
    sizes = {"ITEM_BYTES": item_bytes, "WIDTH": width, "THREADS": THREADS, "IN_FLIGHT": IN_FLIGHT}
    return kernels.source([file], **sizes, **constants)
