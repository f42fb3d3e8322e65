"""Each contender's step of a model. It returns the losses, or the output."""

import functools
import io
import itertools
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
from benchmarks.models.layers import LOSS_SCALE
from benchmarks.models.networks import Model
from chainer_deconv import patching

Step = Callable[[], list[Any]]


def draw_inputs(model: Model, on_gpu: bool) -> list[np.ndarray]:
    random, batch = np.random.default_rng(0), model.batches[on_gpu]
    x = random.standard_normal((batch, *model.shape), "f")
    if model.loss == "cross_entropy":
        return [x, random.integers(3, size=(batch, *model.target), dtype="i")]
    return [x, random.uniform(-1, 1, (batch, *model.target)).astype("f")] if model.loss else [x]


def in_chainer(
    model: Model, machine: Machine, patched: bool, dtype: Any = None, captured: bool = False
) -> tuple[InChainer, Step]:
    layers, trains = InChainer(model.optimizer, 0 if machine.on_gpu else -1), bool(model.loss)
    dtype = dtype or (chainer.mixed16 if machine.dtype == np.float16 else "float32")
    inputs = [
        machine.xp.asarray(x, chainer.get_dtype(dtype) if x.dtype.kind == "f" else None)
        for x in draw_inputs(model, machine.on_gpu)
    ]
    run = chainer_deconv.captured(model.step) if captured else model.step

    def step() -> list[Any]:
        if bool(patching.patched()) != patched:  # It takes longer than a small step.
            chainer_deconv.patch(only=None if patched else [])
        with (
            chainer.using_config("dtype", dtype),
            chainer.using_config("train", trains),
            chainer.using_config("enable_backprop", trains),
        ):
            return run(layers, *inputs)

    return layers, step


def in_pytorch(model: Model, machine: Machine, channels_last: bool, mode: str = "eager") -> Step:
    """The mode is "eager", "graph" or "compiled". The first steps are eager in any."""
    is_mixed, calls, replay = machine.dtype == np.float16, itertools.count(), None
    layers = InPytorch(model.optimizer, machine.torch_device, bool(model.loss), channels_last)
    layers.scaler = torch.amp.GradScaler(init_scale=LOSS_SCALE, enabled=is_mixed)
    inputs = [layers.send(x) for x in draw_inputs(model, machine.on_gpu)]

    @torch.inference_mode(not model.loss)
    @torch.autocast(machine.torch_device, torch.float16, is_mixed, cache_enabled=False)
    def run(model: Model = model) -> list[Any]:
        return model.step(layers, *inputs)

    def step() -> list[Any]:
        nonlocal replay
        if next(calls) == 2 and mode == "graph":
            replay = _as_graph(run, layers)
        elif layers.parts and not replay and mode == "compiled":
            replay = functools.partial(run, model._replace(network=torch.compile(model.network)))
        return (replay or run)()

    return step


def _as_graph(run: Step, layers: InPytorch) -> Step:
    for optimizer in layers.optimizers.values():
        optimizer.zero_grad()  # The graph must not add to gradients that it does not own.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()
    return lambda: graph.replay() or [each.clone() for each in results]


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
