"""One pass, as the engine sees it.

Its inputs are the two operands and perhaps a bias. Its one scalar is the *slope*: the epilogue
multiplies negative results by it, after the bias. With a constant W, a dict follows it, in which
kernels keep what they derive from W.
"""

import functools
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Dtype, sum_dtype
from chainer_deconv.core.integers import power_of_two
from chainer_deconv.devices import Device
from chainer_deconv.engine.operator import Arrays, Scalars, Specs
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass

SIZE_BITS = (
    3  # that a typical size keeps: there are four such sizes from one power of two to the next
)


def _step(size: int) -> int:
    return 1 << max(size.bit_length() - SIZE_BITS, 0)


@functools.cache
def _widest(dtypes: tuple[Dtype, ...]) -> Dtype:
    return np.result_type(*dtypes).newbyteorder("=")


class Problem(NamedTuple):
    which: Pass
    geometry: Geometry
    dtypes: tuple[Dtype, ...]  # of the operands, the result and, if there is one, the bias
    device: Device
    is_rectified: bool = False  # whether the slope is other than 1
    is_constant: bool = False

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
        shapes = [*map(self.geometry.shape, self.which.operands), self.outputs[0][0][1:2]]
        return list(zip(shapes, self.dtypes[:2] + self.dtypes[3:], strict=False))

    @property
    def outputs(self) -> Specs:
        return ((self.geometry.shape(self.which.result), self.dtypes[2]),)

    @property
    def trial_scalars(self) -> Scalars:
        return (0.5 if self.is_rectified else 1.0,)

    def typical(self) -> "Problem":
        """With batch and sizes rounded up a little. The host ranks its candidates only for this."""
        batch, groups, coarse_channels, fine_channels, axes = self.geometry
        rounded = []
        for axis in axes:
            coarse, fine, kernel, stride, dilate, pad = axis
            more = -coarse % _step(coarse) if fine > dilate * kernel else 0
            rounded.append(
                Axis(coarse + more, fine + more * stride, kernel, stride, dilate, pad)
                if more
                else axis
            )
        geometry = Geometry(
            batch + -batch % _step(batch), groups, coarse_channels, fine_channels, tuple(rounded)
        )
        return Problem(self.which, geometry, *self[2:])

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
