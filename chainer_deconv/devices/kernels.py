"""What a CUDA or OpenCL device is told: a kernel's source and its launch. And what it allows."""

import functools
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parent.parent


class Limits(NamedTuple):
    capability: int  # CUDA's: 90 for 9.0
    multiprocessors: int
    shared_per_block: int  # bytes
    shared_per_multiprocessor: int
    threads: int = 1024  # in a block
    is_cpu: bool = False
    tf32_gain: float = 8  # its rate of TF32 products over that of plain float32 ones


class Launch(NamedTuple):
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int = 0


class Source(NamedTuple):
    files: tuple[str, ...]  # under PACKAGE
    constants: tuple[tuple[str, int | tuple[int, ...]], ...]

    def text(self, dialect: Sequence[str]) -> str:
        lines = [f"#define {name} {_literal(value)}" for name, value in self.constants]
        return "\n".join([*lines, *(_read(PACKAGE / file) for file in (*dialect, *self.files))])


def source(files: Sequence[str], **constants: int | tuple[int, ...]) -> Source:
    return Source(tuple(files), tuple(constants.items()))


def _literal(value: int | tuple[int, ...]) -> str:
    """Integers alone reach the compiler."""
    values = value if isinstance(value, tuple) else (value,)
    return ", ".join(str(int(operator.index(number))) for number in values)


@functools.cache
def _read(path: Path) -> str:
    """With what it includes: a file beside it, or one with a path under PACKAGE."""

    def included(match: re.Match[str]) -> str:
        return _read((PACKAGE if "/" in match[1] else path.parent) / match[1])

    return re.sub(r'^#include "(.+)"$', included, path.read_text(), flags=re.MULTILINE)
