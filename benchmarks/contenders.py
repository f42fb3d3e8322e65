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


@functools.lru_cache(maxsize=1)
def _set_patched(is_patched: bool) -> None:
    (chainer_deconv.patch if is_patched else chainer_deconv.unpatch)()


def in_chainer(
    library: Any, is_patched: bool, layer: Layer, tensors: Tensors, backward: bool, machine: Machine
) -> Call:
    # Chainer's 2-D functions are the faster.
    is_2d = library is chainer.functions and len(layer.size) == 2
    function, options = getattr(library, f"{layer.op}_{'2d' if is_2d else 'nd'}"), layer.options
    *inputs, gy = map(machine.xp.from_dlpack, tensors)
    variables = [chainer.Variable(array) for array in inputs]

    def forward() -> Sequence[Any]:
        _set_patched(is_patched)
        with chainer.no_backprop_mode():
            return [function(*variables, **options).array]

    def both() -> Sequence[Any]:
        _set_patched(is_patched)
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
        library = chainer.functions if machine.patched else F
        return in_chainer(library, machine.patched, layer, tensors, backward, machine)
    # Chainer has no such arrays. The bias's gradient is that of a filter on an input of ones.
    ones = torch.ones_like(tensors[3][:, :1])
    x, W, b, gy, ones = map(machine.send, (*tensors, ones))
    options = layer.options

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
    stride, pad, dilate = layer.stride, layer.pad, layer.dilate
    if channels_last:
        if len(stride) == 1:  # PyTorch has the format only for 2-D and 3-D.
            tensors = [each.unsqueeze(2) if each.ndim > 1 else each for each in tensors]
            stride, pad, dilate = [1, *stride], [0, *pad], [1, *dilate]
        form = torch.channels_last if len(stride) == 2 else torch.channels_last_3d
        tensors = [
            each.contiguous(memory_format=form) if each.ndim > 1 else each for each in tensors
        ]
    inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors[:3]]
    function = getattr(torch.nn.functional, f"conv{'_transpose' * layer.upward}{len(stride)}d")

    def call() -> Sequence[Any]:
        y = function(*inputs, stride, pad, groups=layer.groups, dilation=dilate)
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
    kind = "ConvTranspose" if layer.upward else "Conv"
    graph = helper.make_graph(
        [helper.make_node(kind, ["x", "W", "b"], ["y"], dilations=layer.dilate, **attributes)],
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
    STOCK: functools.partial(in_chainer, chainer.functions, False),
}


def method(layer: Layer, tensors: Tensors, machine: Machine) -> str:
    """What chainer_deconv says that it runs. A convolution has the passes of its transpose."""
    x, W, _, y = map(machine.send, tensors)
    coarse, fine = (x, y) if layer.upward else (y, x)
    return chainer_deconv.explain(coarse, W, outsize=fine.shape[2:], **layer.options)
