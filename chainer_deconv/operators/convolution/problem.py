"""One pass, as the engine sees it.

Its inputs are the two operands, perhaps a bias, and perhaps the epilogue's other array. Its scalars
are the epilogue's number and, if W is constant, its store.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype, sum_dtype
from chainer_deconv.core.integers import power_of_two
from chainer_deconv.devices import Device
from chainer_deconv.engine.operator import Arrays, Scalars, Specs
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass, Role

# A typical size keeps so many. There are four such sizes from one power of two to the next.
SIZE_BITS = 3
# A layer with fewer products runs several times in the time that a ranking takes. So its long axes
# are rounded to powers of two, and to whole strides.
LIGHT, LONG_AXIS = 1 << 25, 32


def _step(size: int, is_light: bool = False) -> int:
    bits = 0 if is_light and size > LONG_AXIS else SIZE_BITS
    return 1 << max((size - 1).bit_length() - bits, 0)


def _rounded(geometry: Geometry, is_light: bool) -> Geometry:
    batch, groups, coarse_channels, fine_channels, axes = geometry
    rounded = []
    for axis in axes:
        coarse, fine, kernel, stride, dilate, pad = axis
        if fine > dilate * kernel:
            more = -coarse % _step(coarse, is_light)
            fine += more * stride
            fine += -fine % stride if is_light and fine > LONG_AXIS and kernel > stride else 0
            axis = Axis(coarse + more, fine, kernel, stride, dilate, pad)
        rounded.append(axis)
    return Geometry(
        batch + -batch % _step(batch), groups, coarse_channels, fine_channels, (*rounded,)
    )


@functools.cache
def _widest(dtypes: tuple[Dtype, ...]) -> Dtype:
    return np.result_type(*dtypes).newbyteorder("=")


class Epilogue(NamedTuple):
    """A line of formulas.h, which kernels apply as they store. Its ``a`` is the sum with the
    bias."""

    formula: str = "copy"
    number: float = 0.0
    other: Array = None  # its ``b``, packed like the result. It needs a bias beside it.

    @staticmethod
    def of_slope(slope: float) -> "Epilogue":
        return Epilogue() if slope == 1 else Epilogue("leaky_relu", slope)


class Store:
    """It comes with one W that never changes. Kernels keep in it what they derive from that."""

    MOST_LAYOUTS = 3  # A plan holds on to its own, so only the recent ones are needed here.

    def __init__(self) -> None:
        self.kept: dict[Hashable, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, ()

    def get(self, layout: Hashable, make: Callable[[], Array]) -> Array:
        if (found := self.kept.get(layout)) is None:
            found = self.kept.setdefault(layout, make())
            for old in [*self.kept][: -self.MOST_LAYOUTS]:
                self.kept.pop(old, None)
        return found


class Problem(NamedTuple):
    which: Pass
    geometry: Geometry
    dtypes: tuple[Dtype, ...]  # of the operands, the result, and the other inputs
    device: Device
    formula: str = "copy"  # of the epilogue
    is_constant: bool = False
    varies: bool = False  # On a GPU: whether it stands for all sizes that share its kernels.

    @property
    def title(self) -> str:
        return self.which.title

    @property
    def dtype(self) -> Dtype:
        """The narrowest type that holds every array's values."""
        return _widest(self.dtypes)

    @property
    def sum_dtype(self) -> Dtype:
        return sum_dtype(self.dtype)

    @property
    def inputs(self) -> Specs:
        result = self.outputs[0][0]
        shapes = [*map(self.geometry.shape, self.which.operands), result[1:2], result]
        return list(zip(shapes, self.dtypes[:2] + self.dtypes[3:], strict=False))

    @property
    def outputs(self) -> Specs:
        return ((self.geometry.shape(self.which.result), self.dtypes[2]),)

    @property
    def trial_scalars(self) -> Scalars:
        return (0.5,)

    def typical(self) -> "Problem":
        """With batch and sizes rounded up. The host ranks its candidates only for this."""
        rough = _rounded(self.geometry, True)
        products = math.prod(rough.shape(Role.W)) * rough.batch * math.prod(rough.coarse_size)
        is_light = products <= LIGHT and not self.is_constant
        return Problem(self.which, rough if is_light else _rounded(self.geometry, False), *self[2:])

    def resized(self, inputs: Arrays, outputs: Arrays) -> "Problem":
        """That of these arrays, whose typical problem this is."""
        three = [*inputs[:2]]
        three.insert(self.which, outputs[0])
        coarse, fine, (_, *channels, axes) = three[0].shape, three[1].shape, self.geometry
        sized = [
            Axis._make((*sizes, *axis[2:]))
            for *sizes, axis in zip(coarse[2:], fine[2:], axes, strict=True)
        ]
        return Problem(self.which, Geometry(coarse[0], *channels, tuple(sized)), *self[2:])  # type: ignore[arg-type, call-arg]

    def size_class(self) -> "Problem":
        """With batch and sizes rounded up to powers of two, inputs of any length tune rarely."""
        axes = tuple(a._replace(coarse=power_of_two(a.coarse), fine=0) for a in self.geometry.axes)
        batch = power_of_two(self.geometry.batch)
        return self._replace(geometry=self.geometry._replace(batch=batch, axes=axes))
