"""Assemble a kernel's source from its files and its compile-time numbers."""

import functools
import hashlib
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

BACKENDS = Path(__file__).parent.parent


class Source(NamedTuple):
    files: tuple[str, ...]  # under BACKENDS
    constants: tuple[tuple[str, int | tuple[int, ...]], ...]

    def text(self, dialect: Sequence[str]) -> str:
        lines = [f"#define {name} {_literal(value)}" for name, value in self.constants]
        return "\n".join([*lines, *map(_read, (*dialect, *self.files))])


def source(files: Sequence[str], **constants: int | tuple[int, ...]) -> Source:
    return Source(tuple(files), tuple(constants.items()))


@functools.cache
def fingerprint() -> str:
    """Changes whenever a CUDA kernel, or the way that it is planned, does."""
    folders = [BACKENDS / name for name in ("portable", "gpu", "cuda", "cudnn")]
    files = [
        path
        for each in folders
        for path in sorted(each.rglob("*"))
        if path.suffix in (".py", ".cu", ".cuh", ".cl", ".h")
    ]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _literal(value: int | tuple[int, ...]) -> str:
    """Integers alone reach the compiler."""
    values = value if isinstance(value, tuple) else (value,)
    return ", ".join(str(int(operator.index(number))) for number in values)


@functools.cache
def _read(file: str) -> str:
    return (BACKENDS / file).read_text()
