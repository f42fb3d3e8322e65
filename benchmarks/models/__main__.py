"""Time whole models in patched Chainer and in its peers."""

import argparse
import contextlib
import functools
import gc
import math
import statistics
from pathlib import Path
from typing import Any

import chainer

from benchmarks import report
from benchmarks.machine import PRECISIONS, Machine
from benchmarks.measure import time_in_turns
from benchmarks.models import frozen, steps
from benchmarks.models.gates import Gates
from benchmarks.models.networks import MODELS, Model
from benchmarks.models.steps import difference

PATCHED, STOCK, PYTORCH, ONNX, MIXED = "patched", "stock", "PyTorch", "ONNX Runtime", "mixed16"
CAPTURED, GRAPHS, COMPILED = "captured", "PyTorch graphs", "torch.compile"
PEERS = {False: [STOCK, PYTORCH, ONNX, MIXED], True: [STOCK, PYTORCH, CAPTURED, GRAPHS]}  # by --gpu
MODES = {PYTORCH: "eager", GRAPHS: "graph", COMPILED: "compiled"}
LAST = ", channels last"
TOLERANCE = {"float32": 1e-4, "tf32": 2e-2, "float16": 2e-2}
LATER_STEP, LATER_TOLERANCE = 5, 5e-2  # Training amplifies rounding.
GRADIENT_TOLERANCE = 1e-3  # Stock's own gradients of ResNet-50 are 2e-4 from those in float64.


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
    cells = [f"{difference(ours[0], results, TOLERANCE[machine.precision]):.0e}"]
    if not gradients:
        return [*cells, "n/a", "n/a"]
    gated = difference(first_step(True, gates)[1], gradients, GRADIENT_TOLERANCE)
    return [*cells, f"{difference(ours[1], gradients):.0e}", f"{gated:.0e} ({gates.flips})"]


def measure(model: Model, machine: Machine, peers: list[str], rounds: int) -> dict[str, Any]:
    calls = {PATCHED: steps.in_chainer(model, machine, True)[1]}
    if STOCK in peers:
        calls[STOCK] = steps.in_chainer(model, machine, False)[1]
    for name in (name for name in MODES if name in peers):
        calls[name] = steps.in_pytorch(model, machine, False, MODES[name])
        if name != COMPILED:  # It chooses its own layout.
            calls[name + LAST] = steps.in_pytorch(model, machine, True, MODES[name])
    if CAPTURED in peers:
        calls[CAPTURED] = steps.in_chainer(model, machine, True, captured=True)[1]
    if ONNX in peers and not (model.loss or machine.on_gpu):
        calls[ONNX] = functools.partial(
            steps.onnx_runtime(steps.exported(model), machine), *steps.draw_inputs(model, False)
        )
    if MIXED in peers:
        calls[MIXED] = steps.in_chainer(model, machine, True, chainer.mixed16)[1]
    expected = calls[PATCHED]()
    for name in calls.keys() - {PATCHED}:
        precision = "float16" if name == MIXED else machine.precision
        difference(calls[name](), expected, TOLERANCE[precision])
        machine.release()
    # These change their ways after the first steps.
    if later := [name for name in calls if name.startswith((CAPTURED, GRAPHS, COMPILED))]:
        found = [[calls[name]() for _ in range(1, LATER_STEP)][-1] for name in (PATCHED, *later)]
        for results in found[1:]:
            difference(results, found[0], LATER_TOLERANCE)
    seconds = time_in_turns(calls, machine, rounds)
    # A graph allocates nothing when it runs.
    peaks = {
        name: math.nan if name.startswith((CAPTURED, GRAPHS)) else machine.peak_bytes(call)
        for name, call in calls.items()
    }
    for name in MODES:
        if name + LAST in calls and seconds[name + LAST] < seconds[name]:
            seconds[name], peaks[name] = seconds[name + LAST], peaks[name + LAST]
    return {"seconds": seconds, "bytes": peaks}


def tables(records: dict[str, dict[str, Any]], peers: list[str]) -> list[list[list[str]]]:
    times = [["milliseconds (MiB)", PATCHED, *peers]]
    times += [[title, *(report.cell(r, n) for n in times[0][1:])] for title, r in records.items()]
    found = [times]
    for own in PATCHED, *{CAPTURED} & {*peers}:
        others = [peer for peer in peers if peer != own]
        columns = [ratios(records, peer, own) for peer in others]
        rows = [[f"time over the {own} model's", *others]]
        rows += [[name, *(report.number(each.get(name)) for each in columns)] for name in records]
        means = [statistics.geometric_mean(each.values()) if each else None for each in columns]
        found.append([*rows, ["geometric mean", *map(report.number, means)]])
    return found


def ratios(records: dict[str, dict[str, Any]], peer: str, own: str = PATCHED) -> dict[str, float]:
    times = {title: record["seconds"] for title, record in records.items()}
    return {name: t[peer] / t[own] for name, t in times.items() if peer in t and own in t}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--gpu", action="store_true", help="use GPU 0 instead of the CPU")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    choices = sorted({*PEERS[False], *PEERS[True], COMPILED, frozen.OPENVINO})
    add("--peers", nargs="+", choices=choices, help="mixed16 and captured are patched too")
    add("--precision", choices=PRECISIONS, default="float32", help="float16 is mixed; for a GPU")
    add("--inference", action="store_true", help="also for the models that would train")
    add("--frozen", choices=frozen.LISTS, help="time frozen models instead, beside runtimes")
    add("--rounds", type=int, default=5, help="turns for each contender; the median counts")
    add("--out", type=Path, default=Path("build/benchmark"), help="the docs show docs/results")
    arguments = parser.parse_args()
    if not arguments.gpu and (
        arguments.precision != "float32" or {CAPTURED, GRAPHS} & {*(arguments.peers or ())}
    ):
        parser.error("other precisions than float32, and graphs, need --gpu")
    # Chainer's default: existing programs seldom turn it on.
    machine = Machine(arguments.gpu, arguments.precision, autotune=False)
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.frozen:
        text = frozen.run(
            arguments.frozen, arguments.models, arguments.peers, machine, arguments.rounds
        )
        stem = f"{'gpu' if arguments.gpu else 'cpu'}-frozen-{arguments.frozen}"
        (arguments.out / f"{stem}.txt").write_text(text)
        return print(text)
    peers = arguments.peers or PEERS[arguments.gpu]
    compares = STOCK in peers and arguments.precision == "float32"
    records: dict[str, dict[str, Any]] = {}
    errors = [["difference from stock", "loss or output", "gradients", "with equal gates (flips)"]]
    for name in arguments.models:
        model = MODELS[name]
        if arguments.inference and model.loss != "own":
            model = model._replace(loss=None)
        gc.collect()  # The last model and its optimizer refer to each other.
        machine.release()
        if compares:
            errors.append([name, *agreement(model, machine)])
        title = (
            f"{name}, {'training' if model.loss else 'inference'}, {model.batches[arguments.gpu]}"
        )
        records[title] = measure(model, machine, peers, arguments.rounds)
        times, speed_ups, *_ = tables(records, peers)
        print(*times[-1], *speed_ups[-2][1:], sep="  ", flush=True)
    found = tables(records, peers) + [errors] * compares
    text = "\n\n".join([f"{machine.describe()}.", *map(report.rst_table, found)]) + "\n"
    print(text)
    stem = f"gpu-models-{arguments.precision}" if arguments.gpu else "cpu-models"
    (path := arguments.out / f"{stem}.txt").write_text(text)
    second = ("PyTorch, when captured", PYTORCH, CAPTURED) if arguments.gpu else (ONNX, ONNX)
    series = {PYTORCH: ratios(records, PYTORCH), second[0]: ratios(records, *second[1:])}
    report.models_chart(series, machine.describe(), path.with_suffix(".png"))


if __name__ == "__main__":
    main()
