"""The three passes with a filter for each coarse pixel."""

from typing import NamedTuple

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, Role

OPERATOR = Operator(__name__, {"numpy": "arrays", "cupy": "arrays"})


class Problem(NamedTuple):
    which: Pass
    geometry: Geometry
    dtype: Dtype  # of the result
    device: Device

    @property
    def title(self) -> str:
        return f"{self.which.title} with unshared filters"

    @property
    def outputs(self) -> Specs:
        role = self.which.result
        shape = filter_shape(self.geometry) if role is Role.W else self.geometry.shape(role)
        return ((shape, self.dtype),)


def filter_shape(geometry: Geometry) -> Shape:
    _, _, coarse, fine, _ = geometry
    return coarse, *geometry.coarse_size, fine, *geometry.kernel_size


def run(which: Pass, geometry: Geometry, dtype: Dtype, first: Array, second: Array) -> Array:
    problem = Problem(which, geometry, dtype, device_of(first))
    return dispatch.run(OPERATOR, problem, (first, second))[0]
