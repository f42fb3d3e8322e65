"""Fully connected layers, as convolutions without spatial axes.

After a product, the threads of NumPy's BLAS spin for tens of milliseconds, against ours.
"""

from collections.abc import Sequence
from typing import Any

import chainer
import numpy as np
from chainer.functions.connection.linear import LinearFunction

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.cpu.gemm import FEW_PIXELS
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.patching.table import (
    ANYWHERE,
    Row,
    backward_row,
    declining,
    require,
    require_floats,
    require_size,
    unplanned,
)


def _geometry(x: Array, W: Array, *b: Array) -> Geometry:
    require(device_of(x).is_host, "cuBLAS is as fast")
    require_floats(x, W, *b)
    fits = x.ndim == W.ndim == 2 and x.shape[1] == W.shape[1]
    require(fits and all(each.shape == W.shape[:1] for each in b), "its arrays do not fit")
    # BLAS packs W, which a small batch does not repay. NumPy has no BLAS for float16.
    if np.float16 in (x.dtype, W.dtype):
        require_size(W, 4, len(x) * W.size)
    else:
        require(1 < len(x) <= FEW_PIXELS and min(W.shape) >= 64, "NumPy's BLAS is as fast")
        require_size(W, 32)
    return Geometry(len(x), 1, len(W), W.shape[1], ())


@declining
def _forward(node: Any, inputs: Sequence[Array]) -> tuple[Array]:
    require(chainer.config.schedule_func is None, "a static graph records it in its own way")
    y = convolution.run(Pass.CONVOLUTION, _geometry(*inputs), inputs[0].dtype, *inputs)
    node._config_use_ideep = chainer.config.use_ideep
    node.retain_inputs((0, 1))
    return (y,)


def _backward(node: Any, x: Array, W: Array, gy: Array) -> list[Array]:
    geometry, wanted = _geometry(x, W), [each.requires_grad for each in node.inputs]
    return [
        wanted[0] and convolution.run(Pass.DECONVOLUTION, geometry, x.dtype, gy, W),
        wanted[1] and convolution.run(Pass.FILTER_GRADIENT, geometry, W.dtype, gy, x),
        any(wanted[2:]) and gy.sum(0, sum_dtype(gy.dtype)).astype(gy.dtype, copy=False),
    ]


ROWS = [Row(LinearFunction, ANYWHERE, _forward), backward_row(LinearFunction, unplanned(_backward))]
