"""Each contender's step of a model. It returns the losses, or the output."""

import functools
import io
import itertools
import sys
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


def difference(ours: list[Any], theirs: list[Any], limit: float = float("inf")) -> float:
    """The norm of the difference over that of `theirs`, each taken as one vector."""
    ours, theirs = (
        torch.cat([torch.from_dlpack(array.reshape(-1)).double() for array in arrays])
        for arrays in (ours, theirs)
    )
    if not (found := float((ours - theirs).norm() / theirs.norm())) <= limit:
        raise SystemExit(f"two contenders' results differ by {found:.2g}")
    return found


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
    """The mode is "eager", "graph", "compiled" or "frozen". The first steps are eager in any."""
    is_mixed, calls, replay = machine.dtype == np.float16, itertools.count(), None
    layers = InPytorch(model.optimizer, machine.torch_device, bool(model.loss), channels_last)
    layers.scaler = torch.amp.GradScaler(init_scale=LOSS_SCALE, enabled=is_mixed)
    inputs = [layers.send(x) for x in draw_inputs(model, machine.on_gpu)]

    @torch.inference_mode(not model.loss)
    @torch.autocast(machine.torch_device, torch.float16, is_mixed, cache_enabled=False)
    def run(model: Model = model) -> list[Any]:
        return model.step(layers, *inputs)

    def run_compiled(model: Model) -> list[Any]:
        torch.compiler.cudagraph_mark_step_begin()
        for optimizer in layers.optimizers.values():
            optimizer.zero_grad()  # The last step's gradients lie in memory that is now reused.
        return run(model)

    def step() -> list[Any]:
        nonlocal replay
        if next(calls) == 2 and mode == "graph":
            replay = _as_graph(run, layers)
        elif layers.parts and not replay and mode in ("compiled", "frozen"):
            # CUDA graphs are all that the mode "reduce-overhead" sets.
            options = {"freezing": mode == "frozen", "triton.cudagraphs": machine.on_gpu}
            compiled = torch.compile(model.network, options=options)
            replay = functools.partial(run_compiled, model._replace(network=compiled))
        return (replay or run)()

    return step


def _as_graph(run: Step, layers: InPytorch) -> Step:
    for optimizer in layers.optimizers.values():
        optimizer.zero_grad()  # The graph must not add to gradients that it does not own.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()
    return lambda: graph.replay() or [each.clone() for each in results]


def as_a_function(model: Model, device: int = -1) -> Callable[[Any], Any]:
    """In Chainer. The first call makes its links."""
    layers = InChainer(model.optimizer, device)

    def forward(x: Any) -> Any:
        with layers.part("all"):
            return model.network(layers, x)

    return forward


def exported(model: Model, free_axis: int | None = None) -> bytes:
    """As PyTorch exports it, for this input's shape."""
    layers, (x,) = InPytorch(model.optimizer, "cpu", False, False), draw_inputs(model, False)
    model.step(layers, torch.tensor(x))
    module, file = torch.nn.ModuleList(layers.parts["all"]), io.BytesIO()
    module.forward = lambda x: model.step(layers, x)[0]
    options = {"dynamic_axes": free_axis and {"x": [free_axis]}, "dynamo": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.tensor(x),), file, input_names=["x"], **options)
    return file.getvalue()


def onnx_runtime(graph: bytes, machine: Machine) -> Callable[[Any], list[Any]]:
    """With all graph optimizations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.threads
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})


def openvino(graph: bytes, machine: Machine) -> Callable[[Any], list[Any]]:
    """Only its runtime is loaded: the converter's import reports usage over the network."""
    sys.modules.setdefault("openvino.tools.ovc", None)
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": machine.threads}
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(graph), "CPU", options)
    request = compiled.create_infer_request()
    return lambda x: [request.infer([x], share_inputs=True, share_outputs=True)[0]]
