"""Starting weights for deconvolutions."""

import functools

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError


class Bilinear(chainer.Initializer):
    """Filters that enlarge each channel by linear interpolation, for any number of axes and groups.

    The layer needs as many output as input channels. For a stride ``s``, give it
    ``ksize = 2 * s - s % 2`` and ``pad = s // 2``; each axis may have its own.

    >>> double = L.Deconvolution1D(1, 1, 4, stride=2, pad=1, initialW=L.Bilinear())
    >>> double(np.array([[[4, 8, 12]]], "f"))
    variable([[[ 3.,  5.,  7.,  9., 11.,  9.]]])
    """

    def __call__(self, array: Array) -> None:
        if array.ndim < 2 or array.shape[0] % max(array.shape[1], 1):
            raise ArgumentError(
                f"W has shape {array.shape}: bilinear filters need as many output as input channels"
            )
        tents = [1 - abs(np.arange(k) - (k - 1) / 2) / ((k + 1) // 2) for k in array.shape[2:]]
        kernel = functools.reduce(np.multiply.outer, tents, np.ones(()))
        filters = np.zeros(array.shape, array.dtype)
        channels = np.arange(len(array) if array.size else 0)
        # An input channel feeds the output channel at the same place in its group.
        filters[channels, channels % max(array.shape[1], 1)] = kernel
        array[...] = chainer.backend.get_device_from_array(array).send(filters)
