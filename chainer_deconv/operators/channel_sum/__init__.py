"""Sum over every axis but the second: the gradient of a bias."""

from typing import NamedTuple

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.engine import dispatch
from chainer_deconv.engine.operator import Operator, Specs

OPERATOR = Operator(
    __name__,
    {"native": "cpu", "numpy": "arrays", "cupy": "cuda"},
    typical=lambda problem, _: Problem((), *problem[1:]) if problem.device.is_host else problem,
)


class Problem(NamedTuple):
    shape: Shape
    dtypes: tuple[Dtype, Dtype]  # of the array and of the sums
    device: Device

    @property
    def title(self) -> str:
        return "channel sum"

    @property
    def outputs(self) -> Specs:
        return ((self.shape[1:2], self.dtypes[1]),)


def run(array: Array, dtype: Dtype) -> Array:
    problem = Problem(array.shape, (array.dtype, dtype), device_of(array))
    return dispatch.run(OPERATOR, problem, (array,))[0]
