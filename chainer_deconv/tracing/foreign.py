"""Operations that Chainer's own node runs."""

import copy
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.structures import mapped
from chainer_deconv.graph.quick import ARRAYS
from chainer_deconv.graph.recognition import function_of
from chainer_deconv.operations.base import (
    Operation,
    Shaped,
    Spec,
    Window,
    Windows,
    by_library,
    same,
)
from chainer_deconv.operations.elements import aligned, broadcast

Places = tuple[tuple[str, int | None], ...]  # attributes, or items of them, that hold inputs


def options_of(node: Any) -> tuple[Any, ...]:
    """Its attributes, as far as they can be compared."""

    def plain(value: Any) -> Any:
        if type(value) in ARRAYS:
            return value.shape, zlib.crc32(value.tobytes())
        if isinstance(value, slice):
            return value.start, value.stop, value.step
        is_plain = isinstance(value, int | float | str | np.generic | np.dtype | type | None)
        return repr(value) if is_plain else type(value).__name__

    return tuple(
        [(name, repr(mapped(plain, value))) for name, value in vars(function_of(node)).items()]
    )


def fresh(node: Any) -> Any:
    """A copy that has never been applied, if the original has not."""
    if not isinstance(node, chainer.FunctionAdapter):
        return copy.copy(node)
    function = copy.copy(node.function)
    function._node = function._owned_node = None
    return function


@dataclasses.dataclass(frozen=True)
class Foreign(Operation):
    """Nothing is known of it but the shapes that it gave at one size."""

    kind: type
    options: tuple[Any, ...]
    node: Any = dataclasses.field(compare=False)  # or a chainer.Function
    held: Places = ()  # These are its last inputs.
    reason: str = dataclasses.field(default="it is no operation of ours", compare=False)
    results: tuple[Spec, ...] = ()
    is_random: bool = False

    @property
    def title(self) -> str:
        return self.kind.__name__

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return self.results

    def run(self, *arrays: Array, **_: Any) -> Sequence[Array]:
        specs = self.specs(*arrays)

        def checked(xp: Any, *given: Array) -> Sequence[Array]:
            found = self.forward(given)
            if [(each.shape, each.dtype) for each in found] != list(specs):
                raise ArgumentError(
                    f"{self.title} gave {[each.shape for each in found]}: its shapes must not "
                    f"depend on values"
                )
            return found

        return by_library(checked, specs, *arrays)

    def forward(self, arrays: Sequence[Array]) -> Sequence[Array]:
        node, count = copy.copy(self.node), len(arrays) - len(self.held)
        for (name, place), array in zip(self.held, arrays[count:], strict=True):
            old = getattr(node, name)
            setattr(
                node, name, array if place is None else (*old[:place], array, *old[place + 1 :])
            )
        with (
            chainer.using_config("train", False),
            chainer.no_backprop_mode(),
            chainer.using_config("type_check", False),
        ):
            found = (
                node(*arrays[:count])
                if isinstance(node, chainer.Function)
                else node.apply(arrays[:count])
            )
        return [each.array for each in (found if isinstance(found, tuple) else [found])]


@dataclasses.dataclass(frozen=True)
class Elementwise(Foreign):
    dtype: Dtype | None = None
    reason: str = dataclasses.field(default="it has no kernel here", compare=False)

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        return [Spec(broadcast(inputs), np.dtype(self.dtype))]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        return aligned(inputs, shape)


@dataclasses.dataclass(frozen=True)
class AlongAxes(Foreign):
    """It works along some axes of its one input. `results` has the sizes that it gives them."""

    axes: Shape = ()
    reason: str = dataclasses.field(default="it has no kernel here", compare=False)

    def specs(self, *inputs: Shaped) -> Sequence[Spec]:
        shape, dtype = self.results[0]
        sizes = list(shape)
        for axis, window in self.windows(inputs, shape)[0].items():
            sizes[window.axis] = inputs[0].shape[axis]
        return [Spec(tuple(sizes), dtype)]

    def windows(self, inputs: Sequence[Shaped], shape: Shape) -> Sequence[Windows]:
        kept = same(len(inputs[0].shape), self.axes)
        return [
            kept
            if len(shape) == len(inputs[0].shape)
            else {old: Window(new) for new, old in enumerate(kept)}
        ]
