"""Layers with one filter for each position."""

import math
from typing import Any

import chainer

from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, integer, parse_options, per_axis
from chainer_deconv.functions import local_convolution_nd, local_deconvolution_nd
from chainer_deconv.graph.checks import count_axes
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.unshared import filter_shape


class _Local(chainer.Link):
    _which: Pass
    outsize: Outsize = None

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: int,
        in_size: PerAxis | None = None,
        ksize: PerAxis | None = None,
        stride: PerAxis = 1,
        pad: Pad = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        parse_options(ndim, stride, pad, self.outsize)
        self.out_channels = integer("out_channels", out_channels, least=0)
        self.ksize, self.stride, self.pad = per_axis("ksize", ksize, ndim, least=1), stride, pad
        initializer = chainer.initializers._get_initializer
        with self.init_scope():
            self.W = chainer.Parameter(None if initialW is None else initializer(initialW))
            bias = initializer(0 if initial_bias is None else initial_bias)
            self.b = None if nobias else chainer.Parameter(bias)
        self._has_default_weights = initialW is None
        if in_channels is not None and in_size is not None:
            self._initialize_params(in_channels, in_size)

    def _initialize_params(self, in_channels: int, in_size: PerAxis) -> None:
        ndim, channels = len(self.ksize), integer("in_channels", in_channels, least=0)
        x = (1, channels, *per_axis("in_size", in_size, ndim, least=1))
        options = parse_options(ndim, self.stride, self.pad, self.outsize)
        is_upward = self._which is Pass.DECONVOLUTION
        shared = (*(channels, self.out_channels)[:: 1 if is_upward else -1], *self.ksize)
        geometry = Layer(self._which, options).geometry_of(x, shared)
        if self._has_default_weights:  # Chainer's default would count the positions as inputs.
            self.W.initializer = chainer.initializers.Normal(max(math.prod(shared[1:]), 1) ** -0.5)
        self.W.initialize(filter_shape(geometry))
        if self.b is not None:
            self.b.initialize(geometry.shape(self._which.result)[1:])

    def forward(self, x: Any) -> chainer.Variable:
        """Apply the layer."""
        count_axes(x, expected=len(self.ksize))
        if self.W.array is None:
            self._initialize_params(x.shape[1], x.shape[2:])
        if self._which is Pass.DECONVOLUTION:
            return local_deconvolution_nd(x, self.W, self.b, self.stride, self.pad, self.outsize)
        return local_convolution_nd(x, self.W, self.b, self.stride, self.pad)


class LocalConvolutionND(_Local):
    """A layer around :func:`~chainer_deconv.functions.local_convolution_nd`.

    In 2-D, its ``W`` and ``b`` are those of Chainer's ``LocalConvolution2D``.

    Args:
        ndim: The number of spatial axes.
        in_channels, in_size: Of the input. If either is ``None``, the first input decides.
        out_channels, ksize, stride, pad, nobias, initialW, initial_bias: As in
            :class:`DeconvolutionND`. There is a bias for each channel and position.

    >>> layer = L.LocalConvolutionND(1, 3, 4, in_size=9, ksize=3, stride=2)
    >>> layer.W.shape, layer(np.ones((5, 3, 9), "f")).shape
    ((4, 4, 3, 3), (5, 4, 4))
    """

    _which = Pass.CONVOLUTION


class LocalDeconvolutionND(_Local):
    """A layer around :func:`~chainer_deconv.functions.local_deconvolution_nd`.

    It takes the arguments of :class:`LocalConvolutionND`, and the function's ``outsize``.

    >>> layer = L.LocalDeconvolutionND(1, None, 3, ksize=3, stride=2, outsize=10)
    >>> layer(np.ones((5, 4, 4), "f")).shape, layer.W.shape
    ((5, 3, 10), (4, 4, 3, 3))
    """

    _which = Pass.DECONVOLUTION

    def __init__(self, *arguments: Any, outsize: Outsize = None, **named: Any) -> None:
        self.outsize = outsize
        super().__init__(*arguments, **named)
