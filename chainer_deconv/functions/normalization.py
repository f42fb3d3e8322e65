"""Response normalisation over space."""

from typing import Any

import chainer

from chainer_deconv.core.arguments import PerAxis, finite, per_axis
from chainer_deconv.core.dtypes import sum_dtype
from chainer_deconv.functions.convolution import convolution_nd
from chainer_deconv.graph.checks import array_of, as_invalid_type, check_arrays, count_axes


def response_normalization_nd(
    x: Any, size: PerAxis, scale: float, power: float
) -> chainer.Variable:
    """Damp each pixel by its neighbours in the same channel: ``x * (1 + scale * S) ** -power``.

    ``S`` is the sum of ``x ** 2`` over a window that starts ``size // 2`` before the pixel, and is
    clipped at the edges.

    Args:
        x: The input, ``(n, c, d...)``.
        size: The window's side.
        scale, power: Finite numbers.

    >>> F.response_normalization_nd(np.array([[[1.0, 2.0, 0.0]]]), size=2, scale=1, power=1)
    variable([[[0.5       , 0.33333333, 0.        ]]])
    """
    with as_invalid_type():
        check_arrays(x=array_of(x))
        sides = per_axis("size", size, count_axes(x), least=1)
        scale, power = finite("scale", scale), finite("power", power)
    x = chainer.as_variable(x)
    if not x.size:
        return chainer.functions.identity(x)
    wide = chainer.functions.cast(x, sum_dtype(x.dtype))  # 256 squared is beyond float16.
    sums = wide * wide
    for axis, side in enumerate(sides):
        kernel = [side if each == axis else 1 for each in range(len(sides))]
        with chainer.using_device(x.device):
            ones = x.xp.ones((x.shape[1], 1, *kernel), wide.dtype)
        pad = [(length // 2, (length - 1) // 2) for length in kernel]
        sums = convolution_nd(sums, ones, pad=pad, groups=x.shape[1])
    return chainer.functions.cast(wide * (1 + scale * sums) ** -power, x.dtype)
