"""A disposable cache of bytes on disk. Whatever goes wrong with it only costs time.

An entry is a file of its own, put in place whole, so processes need no lock. Its checksum covers
its key, so a damaged or misplaced entry counts as missing.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

FOLDER_VARIABLE = "CHAINER_DECONV_CACHE"


def folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or Path(caches, "chainer-deconv"))


def read(key: str) -> bytes | None:
    try:
        checksum, _, content = _path(key).read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder()) as workroom:
            draft = Path(workroom, "draft")
            draft.write_bytes(_checksum(key, content) + b"\n" + content)
            draft.replace(_path(key))


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(key.encode()).hexdigest()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()
