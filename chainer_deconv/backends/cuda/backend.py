"""The candidates that run through CuPy alone."""

import cupy

from chainer_deconv.backends import columns
from chainer_deconv.backends.base import Candidate, Problem
from chainer_deconv.backends.gpu import bias, runtime
from chainer_deconv.config import Settings

sum_channels = bias.sum_channels


def describe() -> str:
    return f"CuPy {cupy.__version__}; {runtime.describe_devices()}"


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    return [columns.candidate(problem)]
