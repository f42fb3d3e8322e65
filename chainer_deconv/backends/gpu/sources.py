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

    def text(self) -> str:
        lines = [f"#define {name} {_literal(value)}" for name, value in self.constants]
        return "\n".join([*lines, *map(_read, self.files)])


def source(files: Sequence[str], **constants: int | tuple[int, ...]) -> Source:
    return Source(("gpu/numbers.cuh", "gpu/activation.cuh", *files), tuple(constants.items()))


def options(capability: int, known: Sequence[int]) -> tuple[str, ...]:
    """NVRTC's, for a device. One that it does not know gets PTX, for the driver to finish."""
    if capability in known:
        target = "sm_90a" if capability == 90 else f"sm_{capability}"  # wgmma needs the "a".
    else:
        target = f"compute_{max((each for each in known if each < capability), default=capability)}"
    return "--std=c++17", "--device-as-default-execution-space", f"-arch={target}"


@functools.cache
def fingerprint() -> str:
    """Changes whenever a GPU kernel, or the way that it is planned, does."""
    folders = [BACKENDS / name for name in ("gpu", "cuda", "cudnn")]
    files = [
        path
        for each in folders
        for path in sorted(each.rglob("*"))
        if path.suffix in (".py", ".cu", ".cuh")
    ]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _literal(value: int | tuple[int, ...]) -> str:
    """Integers alone reach the compiler."""
    values = value if isinstance(value, tuple) else (value,)
    return ", ".join(str(int(operator.index(number))) for number in values)


@functools.cache
def _read(file: str) -> str:
    return (BACKENDS / file).read_text()
