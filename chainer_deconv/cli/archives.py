"""Read and write .npz files, looking before loading."""

import contextlib
import math
import os
import secrets
import signal
import stat
import sys
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape

_DIRECTORY_ENTRY = b"PK\x01\x02"


class Header(NamedTuple):
    shape: Shape
    stored: Dtype

    @property
    def dtype(self) -> Dtype:
        """As loaded: integers become the narrowest float, from float32, that holds them."""
        is_float = self.stored.kind == "f"
        return self.stored.newbyteorder("=") if is_float else np.promote_types(self.stored, "f")


class Archive(contextlib.AbstractContextManager["Archive"]):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading("it"):
            self._zip = zipfile.ZipFile(path)
            # The directory has no checksum, and damage there could hide an optional array.
            for entry in self._zip.infolist():
                self._zip.open(entry).close()  # This compares the two records of its name.
                if _DIRECTORY_ENTRY in entry.comment + entry.extra:
                    raise zipfile.BadZipFile("one entry of its directory runs over the next")
        self.keys = [name[:-4] for name in self._zip.namelist() if name.endswith(".npy")]

    def __exit__(self, *error: object) -> None:
        self._zip.close()

    def header(self, key: str) -> Header:
        formats = np.lib.format
        with self._reading(key), self._zip.open(f"{key}.npy") as file:
            is_old = formats.read_magic(file) == (1, 0)
            read = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
            shape, _, dtype = read(file)
            held = self._zip.getinfo(f"{key}.npy").file_size - file.tell()
        if dtype.kind not in "fiub":
            what = (
                "pickled objects, which are never loaded" if dtype.hasobject else f"dtype {dtype}"
            )
            raise ArgumentError(f"{self.path}: {key} has {what}: it must hold real numbers")
        size = math.prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or held < size:
            raise ArgumentError(
                f"{self.path}: {key} is truncated: shape {shape} needs {size} bytes, not {held}"
            )
        return Header(shape, dtype)

    def load(self, key: str) -> Array:
        dtype = self.header(key).dtype
        with self._reading(key), self._zip.open(f"{key}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False).astype(dtype, copy=False)

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # The readers of zip, zlib and NumPy each have their own.
            if isinstance(error, OSError) and error.filename:
                raise ArgumentError(f"{self.path}: {error.strerror}") from None
            raise ArgumentError(
                f"{self.path}: {what} is truncated, damaged or not from numpy.savez ({error})"
            ) from None


def check_target(path: Path, source: Path) -> None:
    with _writing(path):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISREG(path.stat().st_mode) or path.samefile(source):
                raise ArgumentError(f"{path}: the output must be a file, and not the input")
        folder = path.resolve().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ArgumentError(f"{path}: its folder must exist and be writable")


def save(path: Path, key: str, array: Array) -> None:
    """The file appears whole or not at all. One that it replaces passes on its permissions."""
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    with _writing(path), _exiting_on_signals():
        try:
            earlier = path.stat() if path.exists() else None
            draft.touch(0o600 if earlier else 0o666, exist_ok=False)
            with draft.open("wb") as file:
                np.savez(file, **{key: array})
                file.flush()
                os.fsync(file.fileno())
            if earlier:
                with contextlib.suppress(AttributeError, PermissionError):
                    os.chown(draft, earlier.st_uid, earlier.st_gid)
                draft.chmod(stat.S_IMODE(earlier.st_mode))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"{path}: cannot write it: {error.strerror or error}") from None


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Let ``finally`` blocks run, with the exit status that a shell shows for the signal."""
    with contextlib.ExitStack() as undo:
        for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, frame: sys.exit(128 + number))
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield
