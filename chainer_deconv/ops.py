"""The three passes on NumPy, CuPy or PyOpenCL arrays. Needs no Chainer."""

from typing import Any

import numpy as np

from chainer_deconv import devices
from chainer_deconv.core.arguments import (
    Outsize,
    Pad,
    PerAxis,
    parse_activation,
    parse_options,
    per_axis,
)
from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.engine import plans
from chainer_deconv.engine.operator import Arrays
from chainer_deconv.operators.convolution import Epilogue, run
from chainer_deconv.operators.convolution.geometry import (
    Pass,
    convolution_geometry,
    deconvolution_geometry,
    filter_geometry,
    spatial_axes,
)

__all__ = ["convolution", "deconvolution", "filter_gradient"]


def deconvolution(
    x: Array,
    W: Array,
    b: Array = None,
    stride: PerAxis = 1,
    pad: Pad = 0,
    outsize: Outsize = None,
    dilate: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
    activation: str | None = None,
    slope: float | None = None,
) -> Array:
    """:func:`~chainer_deconv.functions.deconvolution_nd` on arrays.

    Args:
        activation: ``"relu"`` or ``"leaky_relu"``, which the kernels apply as they store.
        slope: That of ``"leaky_relu"``; by default 0.2, as in Chainer.

    >>> ops.deconvolution(np.array([[[1.0, 10.0]]]), np.array([[[1.0, 2.0, 3.0]]]), stride=2)
    array([[[ 1.,  2., 13., 20., 30.]]])
    """
    given = stride, pad, outsize, dilate, groups, output_padding, activation, slope
    return plans.call(_deconvolution, given, (x, W) if b is None else (x, W, b))[0]


def _deconvolution(given: Any, x: Array, W: Array, b: Array = None) -> Arrays:
    devices.check(x=x, W=W, b=b)
    options, slope = parse_options(spatial_axes(x.shape), *given[:6]), parse_activation(*given[6:])
    geometry = deconvolution_geometry(x.shape, W.shape, None if b is None else b.shape, options)
    return (run(Pass.DECONVOLUTION, geometry, x.dtype, x, W, b, Epilogue.of_slope(slope)),)


def convolution(
    x: Array,
    W: Array,
    b: Array = None,
    stride: PerAxis = 1,
    pad: Pad = 0,
    cover_all: bool = False,
    dilate: PerAxis = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    slope: float | None = None,
) -> Array:
    """:func:`~chainer_deconv.functions.convolution_nd` on arrays.

    `activation` and `slope` are as in :func:`deconvolution`.

    >>> ops.convolution(np.array([[[1.0, 2.0, 3.0]]]), np.array([[[1.0, 10.0]]]))
    array([[[21., 32.]]])
    >>> ops.convolution(np.array([[[-5.0, 5.0]]]), np.ones((1, 1, 1)), activation="leaky_relu")
    array([[[-1.,  5.]]])
    """
    given = stride, pad, cover_all, dilate, groups, activation, slope
    return plans.call(_convolution, given, (x, W) if b is None else (x, W, b))[0]


def _convolution(given: Any, x: Array, W: Array, b: Array = None) -> Arrays:
    stride, pad, cover_all, dilate, groups, activation, slope = given
    devices.check(x=x, W=W, b=b)
    options = parse_options(spatial_axes(x.shape), stride, pad, None, dilate, groups)
    b_shape = None if b is None else b.shape
    geometry = convolution_geometry(x.shape, W.shape, b_shape, options, bool(cover_all))
    epilogue = Epilogue.of_slope(parse_activation(activation, slope))
    return (run(Pass.CONVOLUTION, geometry, x.dtype, x, W, b, epilogue),)


def filter_gradient(
    x: Array,
    gy: Array,
    ksize: PerAxis,
    stride: PerAxis = 1,
    pad: Pad = 0,
    dilate: PerAxis = 1,
    groups: int = 1,
    *,
    dtype: Any = None,
) -> Array:
    """The gradient of ``W`` in ``y = deconvolution(x, W, ...)``, given that of ``y``.

    For the ``W`` of a convolution, swap the arrays: ``filter_gradient(gy, x, ...)``.

    Args:
        x: The deconvolution's input, ``(n, c_in, d...)``.
        gy: The gradient of its output, ``(n, c_out, l...)``.
        ksize: The kernel's size.
        stride, pad, dilate, groups: As given to the deconvolution.
        dtype: The result's; by default that of ``x``.

    Returns:
        An array of shape ``(c_in, c_out / groups, k...)``.

    >>> ops.filter_gradient(np.array([[[1.0, 10.0]]]), np.array([[[1.0, 2.0, 3.0]]]), ksize=2)
    array([[[21., 32.]]])
    """
    return plans.call(_filter_gradient, (ksize, stride, pad, dilate, groups, dtype), (x, gy))[0]


def _filter_gradient(given: Any, x: Array, gy: Array) -> Arrays:
    ksize, stride, pad, dilate, groups, dtype = given
    devices.check(x=x, gy=gy)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if dtype.kind != "f":
        raise ArgumentError(f"dtype={dtype}: must be float16, float32, float64 or longdouble")
    ndim = spatial_axes(x.shape)
    options = parse_options(ndim, stride, pad, None, dilate, groups)
    kernel = per_axis("ksize", ksize, ndim, least=1)
    geometry = filter_geometry(x.shape, gy.shape, kernel, options)
    return (run(Pass.FILTER_GRADIENT, geometry, dtype, x, gy),)
