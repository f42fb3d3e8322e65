"""Time whole models in patched Chainer and in its peers, in strict float32."""

import argparse
import contextlib
import gc
import statistics
from pathlib import Path
from typing import Any

import chainer
import torch

from benchmarks import report
from benchmarks.machine import Machine
from benchmarks.measure import time_in_turns
from benchmarks.models import steps
from benchmarks.models.gates import Gates
from benchmarks.models.networks import MODELS, Model

PATCHED, STOCK, PYTORCH, ONNX, MIXED = "patched", "stock", "PyTorch", "ONNX Runtime", "mixed16"
PEERS = STOCK, PYTORCH, ONNX, MIXED
LAST = f"{PYTORCH}, channels last"
TOLERANCE, MIXED_TOLERANCE = 1e-4, 2e-2
GRADIENT_TOLERANCE = 1e-3  # Stock's own gradients of ResNet-50 are 2e-4 from those in float64.


def difference(ours: list[Any], theirs: list[Any], limit: float = float("inf")) -> float:
    """The norm of the difference over that of `theirs`, each taken as one vector."""
    ours, theirs = (
        torch.cat([torch.from_dlpack(array.reshape(-1)).double() for array in arrays])
        for arrays in (ours, theirs)
    )
    if not (found := float((ours - theirs).norm() / theirs.norm())) <= limit:
        raise SystemExit(f"two contenders' results differ by {found:.2g}")
    return found


def agreement(model: Model, machine: Machine) -> list[str]:
    """How the patched first step differs from stock's."""

    def first_step(patched: bool, hook: Any) -> tuple[list[Any], list[Any]]:
        layers, step = steps.in_chainer(model, machine, patched)
        with hook:
            results = step()
        machine.release()
        return results, [
            p.grad for each in layers.optimizers.values() for p in each.target.params()
        ]

    gates = Gates()
    results, gradients = first_step(False, gates if model.loss else contextlib.nullcontext())
    ours = first_step(True, contextlib.nullcontext())
    cells = [f"{difference(ours[0], results, TOLERANCE):.0e}"]
    if not gradients:
        return [*cells, "n/a", "n/a"]
    gated = difference(first_step(True, gates)[1], gradients, GRADIENT_TOLERANCE)
    return [*cells, f"{difference(ours[1], gradients):.0e}", f"{gated:.0e} ({gates.flips})"]


def measure(model: Model, machine: Machine, peers: list[str], rounds: int) -> dict[str, Any]:
    calls = {PATCHED: steps.in_chainer(model, machine, True)[1]}
    if STOCK in peers:
        calls[STOCK] = steps.in_chainer(model, machine, False)[1]
    if PYTORCH in peers:
        calls |= {name: steps.in_pytorch(model, machine, name == LAST) for name in (PYTORCH, LAST)}
    if ONNX in peers and not (model.loss or machine.on_gpu):
        calls[ONNX] = steps.in_onnx_runtime(model, machine)
    if MIXED in peers:
        calls[MIXED] = steps.in_chainer(model, machine, True, chainer.mixed16)[1]
    expected = calls[PATCHED]()
    for name in calls.keys() - {PATCHED}:
        difference(calls[name](), expected, MIXED_TOLERANCE if name == MIXED else TOLERANCE)
        machine.release()
    seconds = time_in_turns(calls, machine, rounds)
    peaks = {name: machine.peak_bytes(call) for name, call in calls.items()}
    if LAST in calls and seconds[LAST] < seconds[PYTORCH]:
        seconds[PYTORCH], peaks[PYTORCH] = seconds[LAST], peaks[LAST]
    return {"seconds": seconds, "bytes": peaks}


def tables(records: dict[str, dict[str, Any]], peers: list[str]) -> list[list[list[str]]]:
    times = [["milliseconds (MiB)", PATCHED, *peers]]
    times += [[title, *(report.cell(r, n) for n in times[0][1:])] for title, r in records.items()]
    columns = [ratios(records, peer) for peer in peers]
    rows = [["time over the patched model's", *peers]]
    rows += [[title, *(report.number(each.get(title)) for each in columns)] for title in records]
    means = [statistics.geometric_mean(each.values()) if each else None for each in columns]
    return [times, [*rows, ["geometric mean", *map(report.number, means)]]]


def ratios(records: dict[str, dict[str, Any]], peer: str) -> dict[str, float]:
    times = {title: record["seconds"] for title, record in records.items()}
    return {title: each[peer] / each[PATCHED] for title, each in times.items() if peer in each}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--gpu", action="store_true", help="use GPU 0 instead of the CPU")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="mixed16 is patched too")
    add("--inference", action="store_true", help="also for the models that would train")
    add("--rounds", type=int, default=5, help="turns for each contender; the median counts")
    add("--out", type=Path, default=Path("build/benchmark"), help="the docs show docs/results")
    arguments = parser.parse_args()
    # Chainer's default: existing programs seldom turn it on.
    machine, peers = Machine(arguments.gpu, "float32", autotune=False), arguments.peers
    records: dict[str, dict[str, Any]] = {}
    errors = [["difference from stock", "loss or output", "gradients", "with equal gates (flips)"]]
    for name in arguments.models:
        model = MODELS[name]
        if arguments.inference and model.loss != "own":
            model = model._replace(loss=None)
        gc.collect()  # The last model and its optimizer refer to each other.
        machine.release()
        if STOCK in peers:
            errors.append([name, *agreement(model, machine)])
        title = (
            f"{name}, {'training' if model.loss else 'inference'}, {model.batches[arguments.gpu]}"
        )
        records[title] = measure(model, machine, peers, arguments.rounds)
        times, speed_ups = tables(records, peers)
        print(*times[-1], *speed_ups[-2][1:], sep="  ", flush=True)
    found = tables(records, peers) + [errors] * (STOCK in peers)
    text = "\n\n".join([f"{machine.describe()}.", *map(report.rst_table, found)]) + "\n"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    path = arguments.out / f"{'gpu' if arguments.gpu else 'cpu'}-models.txt"
    path.write_text(text)
    series = {peer: ratios(records, peer) for peer in (PYTORCH, ONNX)}
    report.models_chart(series, machine.describe(), path.with_suffix(".png"))


if __name__ == "__main__":
    main()
