"""Transposed convolution as a ``chainer.Function``."""

import weakref
from collections.abc import Sequence
from typing import Any

import chainer
from chainer.utils import type_check

from chainer_deconv import devices
from chainer_deconv.core.arguments import Outsize, Pad, PerAxis, parse_options
from chainer_deconv.core.dtypes import Array, check_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph import gradients, quick
from chainer_deconv.graph.checks import INPUT_NAMES, as_invalid_type, check_inputs, count_axes
from chainer_deconv.graph.compiled import steps
from chainer_deconv.graph.quick import QuickNode, Variables
from chainer_deconv.graph.recognition import Layer
from chainer_deconv.graph.rules import Arrays, Input, Node
from chainer_deconv.operators import convolution
from chainer_deconv.operators.convolution.geometry import Geometry, Pass, deconvolution_geometry

_Variable = chainer.Variable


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
        return (self._node and self._node()) or self._owned_node or _adapter_for(self)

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
        wanted = [Input(each.shape, each.dtype, True) for each in inputs]
        geometry = self._layer.geometry(inputs)
        return tuple(
            gradients.of_arrays(Pass.DECONVOLUTION, geometry, wanted, (*inputs, grad_outputs[0]))
        )

    @property
    def _layer(self) -> Layer:
        return Layer(Pass.DECONVOLUTION, self._options)

    def _geometry(self, x: Shape, W: Shape, b: Shape | None = None) -> Geometry:
        return deconvolution_geometry(x, W, b, self._options)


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

    def backward(self, indexes: Sequence[int], grad_outputs: Variables) -> Any:
        function = self.function
        if getattr(function.backward, "__func__", None) is not _BACKWARD:
            return super().backward(indexes, grad_outputs)
        return gradients.of_own(
            self,
            indexes,
            grad_outputs,
            lambda: (Pass.DECONVOLUTION, function._layer.geometry(self.inputs)),
        )


class _SubclassAdapter(_Adapter):
    """It has no rules, since a subclass may have type checks of its own, or more outputs."""


def _adapter_for(function: DeconvolutionND) -> _Adapter:
    is_ours = type(function) in (DeconvolutionND, Deconvolution2DFunction)
    return (_Adapter if is_ours else _SubclassAdapter)(function)


def _forward(node: Node, x: Array, W: Array, b: Array = None) -> Arrays:
    devices.check(x=x, W=W, b=b)
    geometry = deconvolution_geometry(
        x.shape, W.shape, None if b is None else b.shape, node._options
    )
    node.retain((0, 1) if b is None else (0, 1, 2))
    return (convolution.run(Pass.DECONVOLUTION, geometry, x.dtype, x, W, b),)


def _backward(node: Node, *arrays: Array) -> Arrays:
    geometry = Layer(Pass.DECONVOLUTION, node._options).geometry(node.inputs)
    return gradients.of_arrays(Pass.DECONVOLUTION, geometry, node.inputs, arrays)


_BACKWARD = DeconvolutionND.backward
quick.register(
    _Adapter,
    _forward,
    _backward,
    also=[Deconvolution2DFunction],
    options=("_options",),
    source="_function",
)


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
    # As the general way below, without the steps that take longer than a small layer.
    function, node = kind.__new__(kind), _Adapter.__new__(_Adapter)
    try:
        function._options = parse_options(
            (x._data[0] if type(x) is _Variable else x).ndim - 2,
            *options,
            output_padding,  # type: ignore[call-arg]
        )
        function._hooks = node._local_function_hooks = {}
        node._function, function._node = function, weakref.ref(node)
        if (outputs := steps.apply(node, inputs)) is not NotImplemented:
            return outputs[0]
    except (ArgumentError, AttributeError):  # The general way names the fault.
        pass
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
