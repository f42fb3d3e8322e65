"""Assemble a kernel's source from its file and its compile-time numbers."""

import functools
import importlib.resources
import operator
from typing import NamedTuple

OPTIONS = ("--std=c++17",)


class Source(NamedTuple):
    package: str
    file: str
    constants: tuple[tuple[str, int | tuple[int, ...]], ...]

    def text(self) -> str:
        lines = [f"#define {name} {_literal(value)}" for name, value in self.constants]
        return "\n".join(
            [*lines, _read(__package__, "numbers.cuh"), _read(self.package, self.file)]
        )


def source(package: str | None, file: str, **constants: int | tuple[int, ...]) -> Source:
    return Source(str(package), file, tuple(constants.items()))


def _literal(value: int | tuple[int, ...]) -> str:
    """Integers alone reach the compiler."""
    values = value if isinstance(value, tuple) else (value,)
    return ", ".join(str(int(operator.index(number))) for number in values)


@functools.cache
def _read(package: str, file: str) -> str:
    return importlib.resources.files(package).joinpath(file).read_text()
