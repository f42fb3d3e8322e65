"""Schedule the matrix method of matrix.hpp."""

import math
from collections.abc import Iterator

from chainer_deconv.operators.convolution.cpu.schedule import (
    Schedule,
    Vectors,
)
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, Role

MOST_BYTES = 24 << 20  # for the unfolded arrays, and for packed copies of the arrays themselves
MOST_JOINS = 1 << 15  # of a sample's pixels with taps


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    pixels = math.prod(geometry.coarse_size)
    rows, height = geometry.batch * pixels, geometry.coarse_channels
    width = geometry.fine_channels * geometry.taps
    arrays = sum(math.prod(geometry.shape(role)) for role in (Role.COARSE, Role.FINE))
    items = rows * (height + width + 64) + arrays
    if items * vectors.item_bytes > MOST_BYTES or pixels * geometry.taps > MOST_JOINS:
        return
    speed = 0.7 if which is Pass.CONVOLUTION or rows > 256 else 0.6
    if which is Pass.DECONVOLUTION and width < 1024:
        speed *= 1.5  # Threads share out W's columns, and there are too few.
    cycles = height * (width + vectors.lanes) * (0.5 + rows * speed / vectors.lanes)
    cycles += rows * (6 * height + 3.5 * width) + 4000
    yield Schedule(
        "matrix", "matrix", (), cycles * geometry.groups + 30 * pixels * geometry.taps, 128 << 10
    )
