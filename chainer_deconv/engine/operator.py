"""An operator has *problems*. Its back ends offer *candidates*, which build *routines*."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device

Arrays = Sequence[Array]
Scalars = Sequence[Any]  # numbers, or tuples of them
Specs = Sequence[tuple[Shape, Dtype]]

# routine(inputs, outputs, scalars) fills the packed outputs. Inputs may have any strides.
# No array is empty, but an optional input may be None.
# It must not read their values.
Routine = Callable[[Arrays, Arrays, Scalars], None]


class Problem(Hashable, Protocol):
    """All that a routine depends on. Values that change between calls are scalars instead."""

    @property
    def device(self) -> Device: ...

    @property
    def title(self) -> str: ...

    @property
    def outputs(self) -> Specs: ...


class Task(NamedTuple):
    """The problem of an operator that is bound by memory."""

    title: str
    device: Device
    size: int  # the elements of its largest array
    outputs: Specs = ()  # If there are none, it changes its inputs.
    options: Any = ()


class TunedProblem(Problem, Protocol):
    @property
    def inputs(self) -> Specs: ...

    @property
    def trial_scalars(self) -> Scalars: ...

    def size_class(self) -> "TunedProblem":
        """The problem that stands for all that should share a ranking."""


class Candidate(NamedTuple):
    name: str  # the same in every process, and for similar sizes
    build: Callable[[], Routine]  # may raise Refusal
    is_reserve: bool = False  # The rule tries the other back ends before it.
    takes_slots: bool = False  # If not, its routine is a single launch, which runs Python.


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    package: str
    # By back end: a module of the package, imported on first use. Its candidates(problem, settings)
    # lists the likely fastest first, or raises Refusal.
    modules: Mapping[str, str]
    # A trusted routine, however slow. An operator that has one is tuned, and has TunedProblems.
    reference: Callable[[Any], Routine] | None = None
    # For a problem and the settings: the one whose routines serve it too. Then a new size needs no
    # selection of its own.
    typical: Callable[[Any, Any], Any] = lambda problem, settings: problem
