"""Where in the user's code a graph node was applied, for refusals that can be acted on."""

import sys

_LIBRARIES = "chainer", "chainer_deconv", "onnx_chainer"


def calling_line() -> str:
    """The innermost ``file:line`` that is in none of the libraries."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
