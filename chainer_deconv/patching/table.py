"""A row of a family's table, and the one way in which a replacement declines a call.

The nodes keep their classes and attributes, so whatever looks at a graph sees no change.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from chainer.backends import intel64

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.graph.quick import plain_arrays

FORWARD = "forward_cpu", "forward_gpu"

_log = logging.getLogger("chainer_deconv")


class Row(NamedTuple):
    kind: type
    methods: tuple[str, ...]
    # It takes the method's arguments. NotImplemented passes the call on to Chainer's method.
    replacement: Callable[..., Any]


def decline(node: Any, reason: object) -> Any:
    _log.info("%s stays with Chainer: %s", getattr(node, "label", type(node).__name__), reason)
    return NotImplemented


def obstacle(*arrays: Array, least: int | None = None) -> str | None:
    """Why an operator that is bound by memory should not take these arrays."""
    if not plain_arrays(arrays):
        return "its arrays are not NumPy's or CuPy's"
    if arrays[0].size < (least or device_of(arrays[0]).small_size):
        return "it is so small that Chainer is as fast"
    if intel64.should_use_ideep(">=auto"):
        return "it runs on iDeep"
    return None
