"""The ``numpy`` back end."""

import numpy as np

from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Problem
from chainer_deconv.config import Settings

sum_channels = columns.sum_channels


def describe() -> str:
    return f"NumPy {np.__version__}"


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [columns.candidate(problem)]
