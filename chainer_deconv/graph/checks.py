"""Raise argument errors that Chainer's users already catch."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any

import chainer
from chainer.utils.type_check import InvalidType

from chainer_deconv import devices
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.operators.convolution.geometry import spatial_axes

INPUT_NAMES = ("x", "W", "b")


class InvalidArgument(InvalidType, ArgumentError):
    def __init__(self, message: str) -> None:
        super().__init__("", "", message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


class as_invalid_type:
    """Within this block an ArgumentError is also an InvalidType."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if type(error) is ArgumentError:
            raise InvalidArgument(str(error)) from None


def check_inputs(inputs: Sequence[Any]) -> None:
    """Chainer has checks for this too, but they name no argument."""
    if len(inputs) not in (2, 3):
        raise ArgumentError(f"got {len(inputs)} inputs: must be x and W, or x, W and b")
    check_arrays(**dict(zip(INPUT_NAMES, map(array_of, inputs), strict=False)))


def check_arrays(**named: Any) -> None:
    if not devices.check(**named).in_chainer:
        name = next(iter(named))
        raise ArgumentError(f"{name} is a PyOpenCL array: Chainer takes none, so call ops with it")


def count_axes(x: Any, expected: int | None = None) -> int:
    array = array_of(x)
    with as_invalid_type():
        if not hasattr(array, "shape"):
            devices.check(x=array)
        ndim = spatial_axes(array.shape)
        if expected not in (None, ndim):
            raise ArgumentError(f"x has shape {array.shape}: must have {expected} spatial axes")
    return ndim


def array_of(value: Any) -> Any:
    return value.array if isinstance(value, chainer.Variable) else value
