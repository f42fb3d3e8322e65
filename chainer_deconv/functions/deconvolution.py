"""Transposed convolution as a ``chainer.Function``."""

from collections.abc import Sequence
from typing import Any

import chainer
from chainer.utils import type_check

from chainer_deconv import ops
from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, parse_options
from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.checks import INPUT_NAMES, as_invalid_type, check_inputs, count_axes
from chainer_deconv.graph.gradients import Variables, gradients
from chainer_deconv.graph.quick import QuickNode, arrays_if_no_graph, result_of
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, deconvolution_geometry


class DeconvolutionND(chainer.Function):
    """The function object behind :func:`deconvolution_nd`, which describes its arguments.

    Call it with ``x, W`` or ``x, W, b``, as often as you like and on any sizes. It has double
    backprop, unless a subclass overrides :meth:`backward`.

    >>> upsample = F.DeconvolutionND(1, stride=2)
    >>> upsample(np.array([[[1.0, 2.0]]]), np.ones((1, 1, 2)))
    variable([[[1., 1., 2., 2.]]])
    """

    _node: Any

    def __init__(
        self,
        ndim: int,
        stride: PerAxis = 1,
        pad: Pad = 0,
        outsize: Outsize = None,
        dilate: PerAxis = 1,
        groups: int = 1,
        *,
        output_padding: PerAxis = 0,
    ) -> None:
        with as_invalid_type():
            options = parse_options(ndim, stride, pad, outsize, dilate, groups, output_padding)
        self._options = options
        self._hooks: dict[str, chainer.FunctionHook] = {}

    def __call__(self, *inputs: Any) -> chainer.Variable:
        if len(inputs) == 3 and inputs[2] is None:
            inputs = inputs[:2]
        if self._node is not None and self.node.inputs is not None:
            self._node = None  # That node belongs to an earlier call's graph.
        with as_invalid_type():
            check_inputs(inputs)
            return super().__call__(*inputs)

    @property
    def node(self) -> chainer.FunctionAdapter:
        """The graph node of the latest call."""
        return (self._node and self._node()) or self._owned_node or _Adapter(self)

    def check_type_forward(self, in_types: Any) -> None:
        """Raise :class:`~chainer.utils.type_check.InvalidType` unless the inputs fit."""
        count = in_types.size()
        type_check.expect(count >= 2, count <= 3)
        with as_invalid_type():
            for name, in_type in zip(INPUT_NAMES, in_types, strict=False):
                check_dtype(name, type_check.eval(in_type.dtype))
            self._geometry(*[type_check.eval(in_type.shape) for in_type in in_types])

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        """Compute ``(y,)`` from the arrays ``(x, W)`` or ``(x, W, b)``."""
        geometry = self._geometry(*[array.shape for array in inputs])
        return (convolution.run(Pass.DECONVOLUTION, geometry, inputs[0].dtype, *inputs),)

    def backward(self, inputs: Sequence[Array], grad_outputs: Sequence[Array]) -> tuple[Array, ...]:
        """Compute an array of gradients for each input array, given ``(gy,)``."""
        x, W, gy = map(chainer.Variable, (*inputs[:2], grad_outputs[0]))
        with chainer.no_backprop_mode():
            found = self._gradients((x, W), inputs, gy, range(len(inputs)))
        return tuple(gradient.array for gradient in found)

    @property
    def _layer(self) -> Layer:
        return Layer(Pass.DECONVOLUTION, self._options)

    def _geometry(self, x: Shape, W: Shape, b: Shape | None = None) -> Geometry:
        return deconvolution_geometry(x, W, b, self._options)

    def _gradients(
        self, operands: Variables, inputs: Sequence[Any], gy: Any, wanted: Sequence[int]
    ) -> Variables:
        geometry = self._geometry(*[each.shape for each in inputs])
        dtypes = [each.dtype for each in inputs]
        return gradients(Pass.DECONVOLUTION, geometry, operands, dtypes, gy, wanted)


class Deconvolution2DFunction(DeconvolutionND):
    """With the label and the attributes of Chainer's 2-D node, which the Caffe exporter reads."""

    sy = property(lambda self: self._options.stride[0])
    sx = property(lambda self: self._options.stride[1])
    ph = property(lambda self: self._layer.geometry(self.inputs).axes[0].pad)
    pw = property(lambda self: self._layer.geometry(self.inputs).axes[1].pad)
    groups = property(lambda self: self._options.groups)


class _Adapter(chainer.FunctionAdapter, QuickNode):
    """Differentiates on variables. Chainer's own adapter uses arrays, which ends the graph."""

    def __init__(self, function: DeconvolutionND) -> None:
        super().__init__(function)
        self._local_function_hooks = function._hooks  # They outlive any one call's node.

    def is_ordinary(self) -> bool:
        # A subclass may have type checks of its own, or more outputs.
        is_ours = type(self._function) in (DeconvolutionND, Deconvolution2DFunction)
        return is_ours and super().is_ordinary()

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        function = self.function
        if type(function).backward is not DeconvolutionND.backward:
            return super().backward(indexes, grad_outputs)
        operands = self.get_retained_inputs()[:2]
        return function._gradients(operands, self.inputs, grad_outputs[0], indexes)


def deconvolution_nd(
    x: Any,
    W: Any,
    b: Any = None,
    stride: PerAxis = 1,
    pad: Pad = 0,
    outsize: Outsize = None,
    dilate: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
) -> chainer.Variable:
    """N-dimensional transposed convolution, for 0 to 10 spatial axes.

    Each input pixel adds its multiple of the kernel, not flipped, to the output. On each axis, an
    input of size ``d`` and a kernel of size ``k`` give an output of size::

        stride * (d - 1) + dilate * (k - 1) + 1 - pad_before - pad_after + output_padding

    Every size below is one integer for all axes, or one for each.

    Args:
        x: The input, ``(n, c_in, d...)``: a variable, or a NumPy or CuPy array, of any float type.
        W: The filters, ``(c_in, c_out / groups, k...)``.
        b: The bias, ``(c_out,)``, or ``None``.
        stride: The distance in the output between neighbouring input pixels.
        pad: The pixels to cut from both ends of the output. An axis may have a ``(before, after)``
            pair instead. ``"valid"`` is 0, and ``"same"`` makes the output ``d * stride`` long.
        outsize: The output's size, within ``stride - 1`` of the formula's. The end is cropped or
            extended. ``None``, for an axis or for all, keeps the formula's size.
        dilate: The distance in the output between neighbouring kernel pixels.
        groups: Split the channels into this many independent groups.
        output_padding: Pixels to add at the end, fewer than ``max(stride, dilate)``, as in PyTorch.
            Give either this or ``outsize``.

    Returns:
        The output, ``(n, c_out, l...)``, in the dtype of ``x``. Sums of float16 are taken in
        float32.

    >>> x = np.ones((2, 8, 5, 6, 7), "f")
    >>> W = np.ones((8, 3, 4, 4, 4), "f")
    >>> F.deconvolution_nd(x, W, stride=2, pad=1).shape
    (2, 3, 10, 12, 14)
    >>> F.deconvolution_nd(x, W, stride=2, pad=1, outsize=(9, None, 15)).shape
    (2, 3, 9, 12, 15)
    """
    return _apply(DeconvolutionND, x, W, b, (stride, pad, outsize, dilate, groups), output_padding)


def _apply(
    kind: type[DeconvolutionND], x: Any, W: Any, b: Any, options: Any, output_padding: PerAxis
) -> chainer.Variable:
    inputs = (x, W) if b is None else (x, W, b)
    if arrays := arrays_if_no_graph(inputs):
        x, W, b = (*arrays, None)[:3]
        with as_invalid_type():
            y = ops.deconvolution(x, W, b, *options, output_padding=output_padding)
        return result_of(y, inputs)
    return kind(count_axes(x), *options, output_padding=output_padding)(*inputs)


def _with_fixed_axes(ndim: int, kind: type[DeconvolutionND] = DeconvolutionND) -> Any:
    def deconvolution(
        x: Any,
        W: Any,
        b: Any = None,
        stride: PerAxis = 1,
        pad: Pad = 0,
        outsize: Outsize = None,
        dilate: PerAxis = 1,
        groups: int = 1,
        *,
        output_padding: PerAxis = 0,
    ) -> chainer.Variable:
        count_axes(x, expected=ndim)
        return _apply(kind, x, W, b, (stride, pad, outsize, dilate, groups), output_padding)

    deconvolution.__name__ = deconvolution.__qualname__ = f"deconvolution_{ndim}d"
    deconvolution.__doc__ = f":func:`deconvolution_nd` for {ndim}-D data only."
    return deconvolution


deconvolution_1d = _with_fixed_axes(1)
deconvolution_2d = _with_fixed_axes(2, Deconvolution2DFunction)
deconvolution_3d = _with_fixed_axes(3)
