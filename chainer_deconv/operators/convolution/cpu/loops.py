"""Schedule the plain loops of loops.hpp."""

import math
from collections.abc import Iterator

from chainer_deconv.operators.convolution.cpu.schedule import Schedule, Vectors
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, Role

MOST_PRODUCTS = 4096  # They take about as long as another method needs to set up.
LONGEST_SUM = 128  # Each result is summed in one chain.


def schedules(which: Pass, geometry: Geometry, vectors: Vectors) -> Iterator[Schedule]:
    weights, pixels = (
        math.prod(geometry.shape(Role.W)),
        geometry.batch * math.prod(geometry.coarse_size),
    )
    results = math.prod(geometry.shape(which.result))
    if weights * pixels + results <= MOST_PRODUCTS and weights * pixels <= LONGEST_SUM * results:
        yield Schedule("loops", "loops", lambda threads: (), {"product": weights * pixels}, 1, 1, 0)
