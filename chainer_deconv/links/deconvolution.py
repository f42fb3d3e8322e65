"""Deconvolution layers, with the arguments, attributes and parameters of Chainer 7's."""

from typing import Any

import chainer
from chainer.link_hooks import SpectralNormalization

from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, integer, parse_options, per_axis
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.functions import deconvolution_2d, deconvolution_nd
from chainer_deconv.graph.checks import count_axes
from chainer_deconv.operators.convolution.geometry import check_groups


class DeconvolutionND(chainer.links.DeconvolutionND):
    """A layer around :func:`~chainer_deconv.functions.deconvolution_nd`.

    It is a subclass of Chainer's link, with the same ``W`` and ``b``. So ``.npz`` files go both
    ways, and hooks and exporters treat it as they treat Chainer's.

    Args:
        ndim: The number of spatial axes.
        in_channels: If ``None`` or left out, the first input decides.
        out_channels: The number of output channels.
        ksize: The kernel's size: one integer, or one for each axis.
        stride, pad, outsize, dilate, groups, output_padding: As in the function.
        nobias: Make ``b`` ``None``.
        initialW, initial_bias: An initialiser, array or scalar. The defaults are Chainer's default
            for weights, and zero.

    >>> layer = L.DeconvolutionND(3, None, 2, ksize=4, stride=2, pad=1)
    >>> x = np.ones((1, 5, 4, 4, 4), "f")
    >>> layer(x).shape, layer.W.shape
    ((1, 2, 8, 8, 8), (5, 2, 4, 4, 4))
    >>> layer(x, outsize=(7, 8, 9)).shape
    (1, 2, 7, 8, 9)
    """

    _function = staticmethod(deconvolution_nd)

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: PerAxis | None = None,
        stride: PerAxis = 1,
        pad: Pad = 0,
        nobias: bool = False,
        outsize: Outsize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: PerAxis = 1,
        groups: int = 1,
        *,
        output_padding: PerAxis = 0,
    ) -> None:
        super(chainer.links.DeconvolutionND, self).__init__()
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        options = parse_options(ndim, stride, pad, outsize, dilate, groups, output_padding)
        self.out_channels = integer("out_channels", out_channels, least=0)
        self.ksize: Any = per_axis("ksize", ksize, ndim, least=1)
        self.stride, self.pad, self.outsize = stride, pad, outsize
        self.dilate, self.groups = options.dilate, options.groups
        self.output_padding = output_padding
        self._ndim = len(self.ksize)
        check_groups(self.groups, self.out_channels, "output")
        with self.init_scope():
            self.W = chainer.Parameter(chainer.initializers._get_initializer(initialW))
            if in_channels is not None:
                self._initialize_params(in_channels)
            self.b = None if nobias else self._bias(initial_bias)

    def forward(self, x: Any, outsize: Outsize = None) -> chainer.Variable:
        """Apply the layer. An `outsize` replaces the layer's own, and its ``output_padding``."""
        count_axes(x, expected=self._ndim)
        if self.W.array is None:
            self._initialize_params(x.shape[1])
        outsize, extra = (self.outsize, self.output_padding) if outsize is None else (outsize, 0)
        return self._function(
            x, self.W, self.b, self.stride, self.pad, outsize, self.dilate, self.groups,
            output_padding=extra,
        )  # fmt: skip

    def serialize(self, serializer: Any) -> None:
        """Save or load the layer."""
        if isinstance(serializer, chainer.Deserializer):
            for hook in self.local_link_hooks.values():
                if isinstance(hook, SpectralNormalization) and hook.weight_name == "W":
                    self._follow_stored_axis(hook, serializer)
        super().serialize(serializer)

    def _follow_stored_axis(self, hook: SpectralNormalization, loader: Any) -> None:
        """Version 0.1.0 normalised along W's first axis. Weights trained that way still do."""
        if hook._initialized and self.W.shape[0] != self.W.shape[1]:
            stored = loader(hook.vector_name, None)
            if stored is not None and len(stored) == self.W.shape[1 - hook.axis]:
                hook.axis = 1 - hook.axis
                setattr(self, hook.vector_name, self.device.send(stored.astype(self.W.dtype)))

    def _initialize_params(self, in_channels: int) -> None:
        in_channels = integer("in_channels", in_channels, least=0)
        check_groups(self.groups, in_channels, "input")
        kernel = per_axis("ksize", self.ksize, self._ndim, least=1)
        self.W.initialize((in_channels, self.out_channels // self.groups, *kernel))

    def _bias(self, initial: Any) -> chainer.Parameter:
        if getattr(initial, "shape", ()) not in ((), (self.out_channels,)):
            raise ArgumentError(
                f"initial_bias has shape {initial.shape}: must be ({self.out_channels},)"
            )
        initializer = chainer.initializers._get_initializer(0 if initial is None else initial)
        return chainer.Parameter(initializer, self.out_channels)


class _FixedAxes(DeconvolutionND):
    _ndim: int

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: PerAxis | None = None,
        stride: PerAxis = 1,
        pad: Pad = 0,
        nobias: bool = False,
        outsize: Outsize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: PerAxis = 1,
        groups: int = 1,
        *,
        output_padding: PerAxis = 0,
    ) -> None:
        super().__init__(
            self._ndim, in_channels, out_channels, ksize, stride, pad, nobias, outsize,
            initialW, initial_bias, dilate, groups, output_padding=output_padding,
        )  # fmt: skip
        if self._ndim == 2:
            self._use_2d_attributes(out_channels if ksize is None else ksize)

    def _use_2d_attributes(self, ksize: PerAxis) -> None:
        """Chainer's 2-D link is older than the others, and keeps these in other forms."""
        self.ksize = ksize
        self.stride = per_axis("stride", self.stride, 2, least=1)
        self.pad = self.pad if hasattr(self.pad, "__len__") else (self.pad, self.pad)
        self.outsize = (None, None) if self.outsize is None else self.outsize


class Deconvolution1D(_FixedAxes, chainer.links.Deconvolution1D):
    """:class:`DeconvolutionND` with one spatial axis."""

    _ndim = 1


# The order of the bases lets DeconvolutionND.__init__ pass over both of Chainer's.
class Deconvolution2D(_FixedAxes, chainer.links.Deconvolution2D, chainer.links.DeconvolutionND):
    """:class:`DeconvolutionND` with two spatial axes."""

    _ndim = 2
    _function = staticmethod(deconvolution_2d)


class Deconvolution3D(_FixedAxes, chainer.links.Deconvolution3D):
    """:class:`DeconvolutionND` with three spatial axes."""

    _ndim = 3
