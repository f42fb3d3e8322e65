"""Each contender's step of a model. It returns the losses, or the output."""

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any

import chainer
import numpy as np
import torch

import chainer_deconv
from benchmarks.machine import Machine
from benchmarks.models.in_chainer import InChainer
from benchmarks.models.in_pytorch import InPytorch
from benchmarks.models.networks import Model

Step = Callable[[], list[Any]]


def draw_inputs(model: Model, on_gpu: bool) -> list[np.ndarray]:
    random, batch = np.random.default_rng(0), model.batches[on_gpu]
    x = random.standard_normal((batch, *model.shape), "f")
    if model.loss == "cross_entropy":
        return [x, random.integers(3, size=(batch, *model.target), dtype="i")]
    return [x, random.uniform(-1, 1, (batch, *model.target)).astype("f")] if model.loss else [x]


def in_chainer(
    model: Model, machine: Machine, patched: bool, dtype: Any = "float32"
) -> tuple[InChainer, Step]:
    layers, trains = InChainer(model.optimizer, 0 if machine.on_gpu else -1), bool(model.loss)
    inputs = [
        machine.xp.asarray(x, chainer.get_dtype(dtype) if x.dtype.kind == "f" else None)
        for x in draw_inputs(model, machine.on_gpu)
    ]

    def step() -> list[Any]:
        with (
            chainer_deconv.patch() if patched else contextlib.nullcontext(),
            chainer.using_config("dtype", dtype),
            chainer.using_config("train", trains),
            chainer.using_config("enable_backprop", trains),
        ):
            return model.step(layers, *inputs)

    return layers, step


def in_pytorch(model: Model, machine: Machine, channels_last: bool) -> Step:
    layers = InPytorch(model.optimizer, machine.torch_device, bool(model.loss), channels_last)
    inputs = [layers.send(x) for x in draw_inputs(model, machine.on_gpu)]
    return torch.inference_mode(not model.loss)(lambda: model.step(layers, *inputs))


def in_onnx_runtime(model: Model, machine: Machine) -> Step:
    """As PyTorch exports it, for this input's shape, with all graph optimizations."""
    import onnxruntime

    layers, (x,) = InPytorch(model.optimizer, "cpu", False, False), draw_inputs(model, False)
    model.step(layers, torch.tensor(x))
    module, file = torch.nn.ModuleList(layers.parts["all"]), io.BytesIO()
    module.forward = lambda x: model.step(layers, x)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.tensor(x),), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.threads
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})
