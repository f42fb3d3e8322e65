"""Each library's way to run a layer. A call returns y, or y, gx, gW and gb."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import chainer
import onnx
import torch

import chainer_deconv
import chainer_deconv.functions as F
from benchmarks.layers import Layer
from benchmarks.machine import Machine
from chainer_deconv import ops

Call = Callable[[], Sequence[Any]]
Tensors = Sequence[torch.Tensor]  # x, W, b and gy, channels-first


def in_chainer(
    function: Callable[..., Any], layer: Layer, tensors: Tensors, backward: bool, machine: Machine
) -> Call:
    *inputs, gy = map(machine.xp.from_dlpack, tensors)
    variables = [chainer.Variable(array) for array in inputs]
    options = {"stride": tuple(layer.stride), "pad": tuple(layer.pad), "groups": layer.groups}

    def forward() -> Sequence[Any]:
        with chainer.no_backprop_mode():
            return [function(*variables, **options).array]

    def both() -> Sequence[Any]:
        y = function(*variables, **options)
        y.grad = gy
        y.backward()
        results = [y.array, *(variable.grad for variable in variables)]
        for variable in variables:
            variable.cleargrad()
        return results

    return both if backward else forward


def in_ours(layer: Layer, tensors: Tensors, backward: bool, machine: Machine) -> Call:
    if machine.opencl is None:
        return in_chainer(F.deconvolution_nd, layer, tensors, backward, machine)
    # Chainer has no such arrays. The bias's gradient is that of a filter on an input of ones.
    ones = torch.ones_like(tensors[3][:, :1])
    x, W, b, gy, ones = map(machine.send, (*tensors, ones))
    options = {"stride": tuple(layer.stride), "pad": tuple(layer.pad), "groups": layer.groups}

    def both() -> Sequence[Any]:
        return [
            ops.deconvolution(x, W, b, **options),
            ops.convolution(gy, W, **options),
            ops.filter_gradient(x, gy, W.shape[2:], **options),
            ops.filter_gradient(ones, gy, 1),
        ]

    return both if backward else lambda: [ops.deconvolution(x, W, b, **options)]


def in_pytorch(
    channels_last: bool, layer: Layer, tensors: Tensors, backward: bool, machine: Machine
) -> Call | None:
    if len(layer.size) > 3:
        return None
    stride, pad = layer.stride, layer.pad
    if channels_last:
        if len(stride) == 1:  # PyTorch has the format only for 2-D and 3-D.
            tensors = [each.unsqueeze(2) if each.ndim > 1 else each for each in tensors]
            stride, pad = [1, *stride], [0, *pad]
        form = torch.channels_last if len(stride) == 2 else torch.channels_last_3d
        tensors = [
            each.contiguous(memory_format=form) if each.ndim > 1 else each for each in tensors
        ]
    inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors[:3]]
    function = getattr(torch.nn.functional, f"conv_transpose{len(stride)}d")

    def call() -> Sequence[Any]:
        y = function(*inputs, stride, pad, groups=layer.groups)
        return [y.detach(), *torch.autograd.grad(y, inputs, tensors[3])] if backward else [y]

    return call


def in_onnx_runtime(
    layer: Layer, tensors: Tensors, backward: bool, machine: Machine
) -> Call | None:
    if backward or machine.on_gpu or machine.precision != "float32" or len(layer.size) > 3:
        return None
    import onnxruntime

    helper, (x, W, b, _) = onnx.helper, (tensor.numpy() for tensor in tensors)
    attributes = {"strides": layer.stride, "pads": layer.pad * 2, "group": layer.groups}
    graph = helper.make_graph(
        [helper.make_node("ConvTranspose", ["x", "W", "b"], ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, layer.shapes[3])],
        [onnx.numpy_helper.from_array(W, "W"), onnx.numpy_helper.from_array(b, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})


OURS, PYTORCH, STOCK = "ours", "PyTorch", "Chainer"
CONTENDERS: dict[str, Callable[[Layer, Tensors, bool, Machine], Call | None]] = {
    OURS: in_ours,
    PYTORCH: functools.partial(in_pytorch, False),
    "PyTorch channels-last": functools.partial(in_pytorch, True),
    "ONNX Runtime": in_onnx_runtime,
    STOCK: functools.partial(in_chainer, chainer.functions.deconvolution_nd),
}


def method(layer: Layer, tensors: Tensors, machine: Machine) -> str:
    """What chainer_deconv says that it runs."""
    inputs = map(machine.send, tensors[:3])
    return chainer_deconv.explain(*inputs, layer.stride, layer.pad, groups=layer.groups)
