"""Raise argument errors that Chainer's users already catch."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any

import chainer
from chainer.utils.type_check import InvalidType

from chainer_deconv import arrays
from chainer_deconv.arguments import ArgumentError
from chainer_deconv.geometry import Shape, spatial_axes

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
    named = dict(zip(INPUT_NAMES, map(chainer.as_array, inputs), strict=False))
    arrays.check(**named)


def shape_of(name: str, value: Any) -> Shape:
    array = chainer.as_array(value)
    if not hasattr(array, "shape"):
        arrays.check(**{name: array})
    return array.shape  # type: ignore[no-any-return]


def count_axes(x: Any, expected: int | None = None) -> int:
    with as_invalid_type():
        ndim = spatial_axes(shape_of("x", x))
        if expected not in (None, ndim):
            raise ArgumentError(f"x has shape {x.shape}: must have {expected} spatial axes")
    return ndim
