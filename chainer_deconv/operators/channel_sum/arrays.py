"""With the array library's own sum."""

import numpy as np

from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars
from chainer_deconv.operators.channel_sum import Problem


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [Candidate("sum", lambda: _sum)]


def _sum(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    # NumPy adds plainly, not pairwise, across samples, which loses digits in a large batch.
    (array,) = inputs
    spatial = tuple(range(2, array.ndim))
    if array.dtype.itemsize > 2 and array.flags.c_contiguous and spatial:
        array, spatial = array.sum(spatial), ()
    outputs[0][...] = array.sum((0, *spatial), dtype=np.promote_types(array.dtype, np.float64))
