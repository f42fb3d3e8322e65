"""Time the contenders on one layer, in turns, after checking that they agree."""

import statistics
from collections.abc import Sequence
from typing import Any

import torch

from benchmarks import contenders
from benchmarks.contenders import CONTENDERS, OURS, PYTORCH, STOCK, Call
from benchmarks.layers import Layer
from benchmarks.machine import Machine

MODES = {"forward": False, "forward + backward": True}
TOLERANCE = {"float32": 1e-4, "tf32": 2e-3, "float16": 5e-3}  # on the norm of the difference


class Disagreement(Exception):
    """One of two libraries is wrong, so their times say nothing."""


def measure(
    layer: Layer, machine: Machine, ceilings: tuple[float, float], names: Sequence[str], rounds: int
) -> dict[str, Any]:
    torch.manual_seed(0)
    # Small enough for every float16 sum to stay finite.
    dtype = getattr(torch, machine.dtype.name)
    tensors = [(torch.randn(s, device=machine.torch_device) / 4).to(dtype) for s in layer.shapes]
    record: dict[str, Any] = {"name": layer.name}
    for mode, backward in MODES.items():
        made = {name: CONTENDERS[name](layer, tensors, backward, machine) for name in names}
        calls = {name: call for name, call in made.items() if call}
        differences = _differences(
            calls, layer, machine, CONTENDERS[STOCK](layer, tensors, backward, machine)
        )
        record[mode] = {
            "difference": differences,
            "seconds": time_in_turns(calls, machine, rounds),
            "bytes": {name: machine.peak_bytes(call) for name, call in calls.items()},
            "floor": max(
                (3 if backward else 1) * layer.operations / ceilings[0],
                # Backward reads gy, x and W, and writes gx and gW.
                _traffic(tensors, backward) / ceilings[1],
            ),
        }
    record["method"] = contenders.method(layer, tensors, machine)
    machine.release()
    return record


def _traffic(tensors: contenders.Tensors, backward: bool) -> int:
    x, W, _, y = (tensor.nbytes for tensor in tensors)
    return 3 * (x + W) + 2 * y if backward else x + W + y


def _differences(
    calls: dict[str, Call], layer: Layer, machine: Machine, stock: Call | None
) -> dict[str, float]:
    def results(call: Call) -> list[torch.Tensor]:
        found = [machine.tensor(result).flatten().double() for result in call()]
        machine.release()  # PyTorch's search for a plan leaves it holding all the GPU's memory.
        return found

    def difference(call: Call) -> float:
        pairs = zip(ours, results(call), strict=True)
        return float(torch.stack([(a - b).norm() / (b.norm() + 1e-30) for a, b in pairs]).max())

    ours, limit = results(calls[OURS]), TOLERANCE[machine.precision]
    differences = {name: difference(call) for name, call in calls.items() if name != OURS}
    judge = PYTORCH if PYTORCH in calls else STOCK
    if judge in calls and not differences[judge] <= limit:
        message = f"{layer.name}: our result differs from {judge}'s by {differences[judge]:.2g}"
        if not (stock and difference(stock) <= limit):
            raise Disagreement(message)
        print(f"{message}, but stock Chainer agrees with ours")
    return differences


def time_in_turns(calls: dict[str, Call], machine: Machine, rounds: int) -> dict[str, float]:
    turn = 0.04  # seconds
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            machine.rest()
            if machine.on_gpu:  # Its clocks rise under load.
                machine.seconds(call, 2)
            warm_up = machine.seconds(call)
            # A slow call gains nothing from being warmed up.
            slow = warm_up > 5 * turn and not machine.on_gpu
            samples[name].append(
                warm_up if slow else machine.seconds(call, int(turn / warm_up) + 1)
            )
    return {name: statistics.median(times) for name, times in samples.items()}
