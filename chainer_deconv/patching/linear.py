"""Fully connected layers, as convolutions without spatial axes.

After a product, the threads of NumPy's BLAS spin for tens of milliseconds, against ours.
"""

import chainer
import numpy as np
from chainer.functions.connection.linear import LinearFunction, LinearGradData, LinearGradWeight

from chainer_deconv.core.dtypes import Array, sum_dtype
from chainer_deconv.devices import device_of
from chainer_deconv.graph import gradients
from chainer_deconv.graph.rules import Arrays, Node
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.geometry import Geometry, Pass
from chainer_deconv.patching.conditions import by_library, require, require_floats, require_size
from chainer_deconv.patching.table import layer

# With more samples and a W this wide, BLAS is a sixth faster, which outweighs its spinning.
_MOST_SAMPLES, _LEAST_SIDE = 128, 256


def _geometry(x: Array, W: Array, *b: Array) -> Geometry:
    require(device_of(x).is_host, "cuBLAS is as fast")
    require_floats(x, W, *b)
    fits = x.ndim == W.ndim == 2 and x.shape[1] == W.shape[1]
    require(fits and all(each.shape == W.shape[:1] for each in b), "its arrays do not fit")
    if np.float16 not in (x.dtype, W.dtype):  # NumPy has no BLAS for that.
        require(len(x) <= _MOST_SAMPLES or min(W.shape) < _LEAST_SIDE, "NumPy's BLAS is faster")
    require_size(W, size=len(x) * W.size)
    return Geometry(len(x), 1, len(W), W.shape[1], ())


def _forward(node: Node, *inputs: Array) -> Arrays:
    require(chainer.config.schedule_func is None, "a static graph records it in its own way")
    node._config_use_ideep = chainer.config.use_ideep
    node.retain((0, 1))
    return (convolution.run(Pass.CONVOLUTION, _geometry(*inputs), inputs[0].dtype, *inputs),)


def _backward(node: Node, x: Array, W: Array, gy: Array) -> Arrays:
    geometry, wide = _geometry(x, W), sum_dtype(gy.dtype)
    found = [*gradients.of_arrays(Pass.CONVOLUTION, geometry, node.inputs[:2], (x, W, gy))]
    for b in node.inputs[2:]:  # Its rows are too short for our sums.
        found.append(b.is_wanted and by_library(lambda gy: gy.sum(0, wide), b.shape, gy.dtype, gy))
    return found


ROWS = [layer(LinearFunction, _forward, _backward, also=[LinearGradData, LinearGradWeight])]
