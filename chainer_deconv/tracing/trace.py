"""A model at one size, as a flat list of operations."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.operations.base import Operation


class Origin(NamedTuple):
    """Where a step comes from."""

    label: str = ""  # of Chainer's function
    line: str = ""
    link: str = ""  # its path


class Untraceable(ArgumentError):
    """What a model does is no fixed list of operations."""

    def __init__(self, reason: str, origin: Origin | None = None, cure: str = "") -> None:
        super().__init__(reason, origin, cure)
        self.reason, self.origin, self.cure = reason, origin or Origin(), cure

    def __str__(self) -> str:
        return self.told("traced", self.cure).args[0]  # type: ignore[no-any-return]

    def told(self, verb: str, cure: str) -> ArgumentError:
        label, line, _ = self.origin
        what = f", because of {label}:" if label else ":"
        return ArgumentError(
            f"the model cannot be {verb}{what} {self.reason}"
            + f" ({line})" * bool(line)
            + f". {cure}" * bool(cure)
        )


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An array of the model's. A constant has its content."""

    shape: Shape
    dtype: Dtype
    array: Array = None

    @staticmethod
    def of(array: Array) -> "Value":
        return Value(array.shape, array.dtype, array)


class Step(NamedTuple):
    operation: Operation
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    origin: Origin = Origin()
    fused: tuple[str, ...] = ()  # the titles of the operations that it has taken in


@dataclasses.dataclass
class Trace:
    inputs: list[Value] = dataclasses.field(default_factory=list)
    steps: list[Step] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)
    structure: Any = None  # of the results, as structures.py gives it

    def add(
        self,
        operation: Operation,
        inputs: Sequence[Value],
        origin: Origin,
        fused: tuple[str, ...] = (),
    ) -> tuple[Value, ...]:
        outputs = tuple([Value(*spec) for spec in operation.specs(*inputs)])
        self.steps.append(Step(operation, tuple(inputs), outputs, origin, fused))
        return outputs

    def with_steps(
        self, steps: Iterable[Step], replaced: dict[Value, Value] | None = None
    ) -> "Trace":
        """Other values may stand for some, wherever they are read."""

        def final(value: Value) -> Value:
            while value in (replaced or ()):
                value = replaced[value]  # type: ignore[index]
            return value

        if replaced:
            steps = [
                s._replace(inputs=tuple(map(final, s.inputs))) if replaced.keys() & s.inputs else s
                for s in steps
            ]
        return Trace(self.inputs, list(steps), [*map(final, self.outputs)], self.structure)

    def pruned(self) -> "Trace":
        """Without the steps that no result needs."""
        needed, steps = set(self.outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return self.with_steps(reversed(steps))

    def readers(self) -> collections.Counter[Value]:
        """The caller counts as one."""
        return collections.Counter(
            [*self.outputs, *[x for step in self.steps for x in step.inputs]]
        )

    def form(self) -> tuple[list[tuple[Any, ...]], list[Value]]:
        """Each step's operation and the numbers of its inputs, and then the results'. And the
        constants."""
        numbers, constants = {value: i for i, value in enumerate(self.inputs)}, list[Value]()
        rows = []
        for operation, inputs, outputs, *_ in [
            *self.steps,
            Step(Operation(), tuple(self.outputs), ()),
        ]:
            constants += [each for each in inputs if each not in numbers]
            rows.append((operation, *[numbers.get(each) for each in inputs]))
            for each in outputs:
                numbers[each] = len(numbers)
        return rows, constants

    def difference(self, other: "Trace") -> Origin | None:
        """The first step at which two traces part. Sizes do not count, but those of constants
        do."""
        (rows, constants), (other_rows, other_constants) = self.form(), other.form()
        pairs = zip(constants, other_constants, strict=False)
        for number, (row, other_row) in enumerate(zip(rows, other_rows, strict=False)):
            if row != other_row or not all(
                are_equal(*[v.array for v in next(pairs)]) for _ in range(row.count(None))
            ):
                return next(
                    (t.steps[number].origin for t in (self, other) if t.steps[number:]),
                    Origin("its results"),
                )
        return None if self.structure == other.structure else Origin("its results")

    def table(self, notes: Sequence[str] = ()) -> str:
        names = {value: f"x{i}" for i, value in enumerate(self.inputs)}
        rows = [["", "operation", "inputs", "result", "link", "line", *["runs on"] * bool(notes)]]
        for number, (operation, inputs, outputs, origin, fused) in enumerate(self.steps):
            names |= {value: f"v{number}" + f".{i}" * bool(i) for i, value in enumerate(outputs)}
            given = ", ".join(names.get(each) or str(list(each.shape)) for each in inputs)
            result, title = (
                f"{outputs[0].shape} {outputs[0].dtype}",
                " + ".join([operation.title, *fused]),
            )
            line = origin.line.replace("\\", "/").rpartition("/")[2]
            rows.append(
                [f"v{number}", title, given, result, origin.link, line, *notes[number : number + 1]]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(
            [
                *lines,
                "results: " + ", ".join(names.get(each, "a constant") for each in self.outputs),
            ]
        )

    __str__ = table


def are_equal(a: Array, b: Array) -> bool:
    if a is b or (a.shape, a.dtype) != (b.shape, b.dtype):
        return a is b
    return bool(((a == b) | ((a != a) & (b != b))).all())
