"""Where in the user's code something happens, for messages that can be acted on."""

import functools
import sys
from types import FrameType

_LIBRARIES = {"chainer", "chainer_deconv", "contextlib", "cupy", "cupyx", "numpy", "onnx_chainer"}


def is_users(frame: FrameType) -> bool:
    return _is_users(str(frame.f_globals.get("__name__")))


@functools.lru_cache(maxsize=1024)
def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


def calling_line() -> str:
    """The innermost ``file:line`` that is in none of the libraries."""
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
