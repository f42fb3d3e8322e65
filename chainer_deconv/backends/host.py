"""The ``numpy`` back end."""

import numpy as np

from chainer_deconv.arrays import Array
from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Problem
from chainer_deconv.config import Settings


def describe() -> str:
    return f"NumPy {np.__version__}"


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [columns.candidate(problem)]


def sum_channels(array: Array, out: Array) -> None:
    # NumPy adds plainly, not pairwise, across samples, which loses digits in a large batch.
    spatial = tuple(range(2, array.ndim))
    if array.dtype.itemsize > 2 and array.flags.c_contiguous and spatial:
        array, spatial = array.sum(spatial), ()
    out[...] = array.sum((0, *spatial), dtype=np.promote_types(array.dtype, np.float64))
