"""Time whole models in stock Chainer, in patched Chainer and in PyTorch, in strict float32."""

import argparse
import contextlib
import gc
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import chainer
import numpy as np
import torch

import chainer_deconv
from benchmarks import report
from benchmarks.machine import Machine
from benchmarks.measure import time_in_turns
from benchmarks.models import in_chainer, in_pytorch
from benchmarks.models.gates import Gates

PATCHED, STOCK, PYTORCH = "patched", "stock", "PyTorch"
TOLERANCE = 1e-4


class Model(NamedTuple):
    in_chainer: Callable[[], chainer.Link]
    in_pytorch: Callable[[chainer.Link, str], in_pytorch.Step]
    shapes: list[tuple[int, ...]]  # of one sample of each input; labels have no channel axis
    batches: tuple[int, int]  # on a CPU and on a GPU


# In a larger batch, the U-Net's columns pass 2**31 items, where Chainer's GPU kernels overflow.
MODELS = {
    "DCGAN": Model(in_chainer.Dcgan, in_pytorch.dcgan, [(100, 1, 1), (3, 64, 64)], (16, 256)),
    "U-Net": Model(in_chainer.UNet3d, in_pytorch.unet_3d, [(1, 32, 32, 32), (32,) * 3], (1, 8)),
    "UpConv7": Model(in_chainer.UpConv7, in_pytorch.upconv7, [(3, 142, 142)], (2, 32)),
}


def draw_inputs(model: Model, on_gpu: bool) -> list[np.ndarray]:
    random, batch = np.random.default_rng(0), model.batches[on_gpu]
    return [
        random.standard_normal((batch, *shape), "f")
        if len(shape) == len(model.shapes[0])
        else random.integers(3, size=(batch, *shape), dtype="i")
        for shape in model.shapes
    ]


def fresh(model: Model) -> chainer.Link:
    np.random.seed(0)
    return model.in_chainer()


def chainer_step(model: Model, machine: Machine, patched: bool) -> tuple[Any, Callable[[], Any]]:
    link = fresh(model)
    link.cleargrads()
    link.to_device(0 if machine.on_gpu else -1)
    inputs = link.device.send(draw_inputs(model, machine.on_gpu))

    def step() -> Any:
        with chainer_deconv.patch() if patched else contextlib.nullcontext():
            return link.step(*inputs)

    return link, step


def difference(ours: list[Any], theirs: list[Any]) -> float:
    """The norm of the difference over that of `theirs`, each taken as one vector."""
    ours, theirs = (
        torch.cat([torch.from_dlpack(array.reshape(-1)).double() for array in arrays])
        for arrays in (ours, theirs)
    )
    return float((ours - theirs).norm() / theirs.norm())


def agreement(model: Model, machine: Machine) -> tuple[list[Any], list[str]]:
    """Stock's results, and how the patched first step differs from stock's."""

    def first_step(patched: bool, hook: Any) -> tuple[list[Any], list[Any]]:
        link, step = chainer_step(model, machine, patched)
        with hook:
            results = step()
        machine.release()
        return results, [each.grad for each in link.params() if each.grad is not None]

    gates = Gates()
    results, gradients = first_step(False, gates)
    ours = first_step(True, contextlib.nullcontext())
    cells = [f"{checked_difference(ours[0], results):.0e}"]
    if not gradients:
        return results, [*cells, "n/a", "n/a"]
    gated = checked_difference(first_step(True, gates)[1], gradients)
    return results, [
        *cells,
        f"{difference(ours[1], gradients):.0e}",
        f"{gated:.0e} ({gates.flips})",
    ]


def checked_difference(ours: list[Any], theirs: list[Any]) -> float:
    if not (found := difference(ours, theirs)) <= TOLERANCE:
        raise SystemExit(f"a result differs from stock Chainer's by {found:.2g}")
    return found


def measure(model: Model, machine: Machine, rounds: int, expected: list[Any]) -> dict[str, Any]:
    steps = {name: chainer_step(model, machine, name == PATCHED)[1] for name in (PATCHED, STOCK)}
    device = machine.torch_device
    step = model.in_pytorch(fresh(model), device)
    inputs = [torch.tensor(x, device=device) for x in draw_inputs(model, machine.on_gpu)]
    steps[PYTORCH] = lambda: step(*inputs)
    checked_difference(steps[PYTORCH](), expected)
    machine.release()
    return {
        "seconds": time_in_turns(steps, machine, rounds),
        "bytes": {name: machine.peak_bytes(step) for name, step in steps.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--gpu", action="store_true", help="use GPU 0 instead of the CPU")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--rounds", type=int, default=5, help="turns for each contender; the median counts")
    add("--out", type=Path, default=Path("build/benchmark"), help="the docs show docs/results")
    arguments = parser.parse_args()
    # Chainer's default: existing programs seldom turn it on.
    machine = Machine(arguments.gpu, "float32", autotune=False)
    names, ratios = (PATCHED, STOCK, PYTORCH), []
    times = [["milliseconds (MiB)", *names, "over stock", "over PyTorch"]]
    errors = [["difference from stock", "loss or output", "gradients", "with equal gates (flips)"]]
    for title in arguments.models:
        model = MODELS[title]
        gc.collect()  # The last model and its optimiser refer to each other.
        machine.release()
        expected, differences = agreement(model, machine)
        record = measure(model, machine, arguments.rounds, expected)
        ratios.append([record["seconds"][peer] / record["seconds"][PATCHED] for peer in names[1:]])
        cells = [report.cell(record, name) for name in names] + [*map(report.number, ratios[-1])]
        times.append([f"{title}, batch {model.batches[arguments.gpu]}", *cells])
        errors.append([title, *differences])
        print(*times[-1], *differences, sep="  ", flush=True)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    times.append(["mean", "", "", "", *map(report.number, means)])
    text = f"{machine.describe()}.\n\n{report.rst_table(times)}\n\n{report.rst_table(errors)}\n"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / f"{'gpu' if arguments.gpu else 'cpu'}-models.txt").write_text(text)


if __name__ == "__main__":
    main()
