"""What dispatch asks of a back end."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from chainer_deconv.arrays import Array, Device, Dtype
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Geometry, Pass

# plan(first, second, bias, out) fills the packed array `out`. The operands are those of
# Pass.operands, none of them empty, and may have any strides.
Plan = Callable[[Array, Array, Array | None, Array], None]


class Refusal(RuntimeError):
    """A back end or a candidate cannot serve a problem. The message says why."""


class Problem(NamedTuple):
    which: Pass
    geometry: Geometry
    dtypes: tuple[Dtype, ...]  # of the operands, the result and, if there is one, the bias
    device: Device
    slope: float = 1.0  # Negative results are multiplied by it, after the bias.

    @property
    def dtype(self) -> Dtype:
        """The narrowest type that holds every array's values."""
        return np.result_type(*self.dtypes).newbyteorder("=")

    @property
    def sum_dtype(self) -> Dtype:
        return sum_dtype(self.dtype)


class Candidate(NamedTuple):
    name: str  # the same in every process, and for similar sizes
    build: Callable[[], Plan]  # may raise Refusal
    is_reserve: bool = False  # The rule tries the other back ends before it.


class Backend(Protocol):
    """Importing the module fails if the back end cannot work on this machine."""

    def describe(self) -> str:
        """What it runs on, in one line."""

    def candidates(self, problem: Problem, settings: Settings) -> Iterable[Candidate]:
        """Ways to serve a problem, the likely fastest first. May raise Refusal."""

    def sum_channels(self, array: Array, out: Array) -> None:
        """Sum over every axis but the second: the gradient of a bias."""


def sum_dtype(dtype: Dtype) -> Dtype:
    return np.promote_types(dtype, np.float32)
