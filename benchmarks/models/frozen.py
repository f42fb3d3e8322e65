"""Time frozen and streamed models beside the runtimes that they could be exported to."""

import collections
import functools
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import chainer
import numpy as np
import torch

import chainer_deconv
from benchmarks import report
from benchmarks.machine import Machine
from benchmarks.measure import TOLERANCE, time_in_turns
from benchmarks.models import steps
from benchmarks.models.networks import MODELS, SMALL, Model
from chainer_deconv.tracing.trace import Trace

LISTS = "usual", "small", "vocoder"
FROZEN, ONNX, OPENVINO, COMPILED = "frozen", "ONNX Runtime", "OpenVINO", "torch.compile"
RUNTIMES = {ONNX: steps.onnx_runtime, OPENVINO: steps.openvino}


def run(
    which: str, names: Sequence[str], peers: Sequence[str] | None, machine: Machine, rounds: int
) -> str:
    if which == "vocoder":
        rows = vocoder(machine, rounds)
    else:
        peers = peers or [*([] if machine.on_gpu else RUNTIMES), COMPILED]
        titles = ["milliseconds", "first call", FROZEN, *peers, "over the best", "memory"]
        rows, gains = [titles], []
        for name in names:
            model = MODELS[name].for_inference(SMALL[name] if which == "small" else None)
            first, seconds, memory = measure(model, peers, machine, rounds)
            gains.append(min(seconds[each] for each in peers) / seconds[FROZEN])
            first = math.nan if machine.on_gpu else first  # It may compile, which takes seconds.
            memory = math.nan if which == "small" else memory  # Pages are too coarse a measure.
            times = [report.number(1e3 * each) for each in (first, *seconds.values())]
            shape = "x".join(map(str, (model.batches[machine.on_gpu], *model.shape)))
            rows.append([f"{name}, {shape}", *times, *map(report.number, (gains[-1], memory))])
            print(*rows[-1], sep="  ", flush=True)
            gc.collect()
        mean = report.number(statistics.geometric_mean(gains))
        rows.append(["geometric mean", *[""] * (2 + len(peers)), mean, ""])
    return f"{machine.describe()}.\n\n{report.rst_table(rows)}\n"


def net_of(model: Model, machine: Machine) -> tuple[Any, Any]:
    forward = steps.as_a_function(model, 0 if machine.on_gpu else -1)
    x = machine.xp.asarray(steps.draw_inputs(model, machine.on_gpu)[0])
    with chainer_deconv.patch(), chainer.using_config("train", False), chainer.no_backprop_mode():
        forward(chainer.Variable(x[:1]))
    return chainer_deconv.frozen(forward), x


def measure(
    model: Model, peers: Sequence[str], machine: Machine, rounds: int
) -> tuple[float, dict[str, float], float]:
    """The first call's seconds, each contender's, and our memory over that of the live arrays."""
    net, x = net_of(model, machine)
    calls: dict[str, Callable[[], Any]] = {FROZEN: lambda: [net(x)]}
    first, graph = machine.seconds(calls[FROZEN]), functools.cache(steps.exported)
    for name in peers:
        if name == COMPILED:
            torch._dynamo.reset()
            calls[name] = steps.in_pytorch(model, machine, False, "frozen")
        else:
            calls[name] = functools.partial(RUNTIMES[name](graph(model), machine), x)
    expected = calls[FROZEN]()
    for call, _ in itertools.product(calls.values(), range(3)):
        steps.difference(call(), expected, 10 * TOLERANCE[machine.precision])
    seconds, peak = time_in_turns(calls, machine, rounds), machine.peak_bytes(calls[FROZEN])
    return first, seconds, peak / live_bytes(net._program((x,), {})[0].trace)


def live_bytes(trace: Trace) -> int:
    """Of the largest set of the steps' results that is alive at once. Views take none."""
    owners, born, dead = dict[Any, Any](), dict[Any, int](), dict[Any, int]()
    for now, step in enumerate(trace.steps):
        for y in step.outputs:
            owners[y] = owners.get(step.inputs[0]) if step.operation.is_view else y
            born[y] = now
        dead |= {owners.get(each): now for each in (*step.inputs, *step.outputs)}
    dead |= {owners.get(y): len(trace.steps) for y in trace.outputs}
    sizes = {y: math.prod(y.shape) * y.dtype.itemsize for y in born if owners[y] is y}
    return max(sum(n for y, n in sizes.items() if born[y] <= t <= dead[y]) for t in born.values())


def vocoder(machine: Machine, rounds: int, frames: int = 400) -> list[list[str]]:
    model = MODELS["vocoder"]._replace(shape=(80, frames))
    (net, x), peer = net_of(model, machine), steps.onnx_runtime(steps.exported(model, 2), machine)
    to_cpu, limit = chainer.backends.cuda.to_cpu, 10 * TOLERANCE[machine.precision]
    whole, host, turns = to_cpu(net(x)), to_cpu(x), collections.defaultdict[str, list[Any]](list)

    def timed(title: str, function: Callable[[Any], Any], inputs: Sequence[Any]) -> list[Any]:
        machine.rest()
        results, seconds = [], []
        for each in inputs:
            start = time.perf_counter()
            results.append(to_cpu(function(each)))
            seconds.append(time.perf_counter() - start)
        turns[title].append(seconds)
        return results

    def exported(each: Any) -> Any:
        return peer(each)[0]

    for lengths in np.random.default_rng(0).permutation(range(100, frames))[:60].reshape(-1, 5):
        ours = timed("60 new lengths, frozen", net, [x[..., :n].copy() for n in lengths])
        theirs = timed(f"60 new lengths, {ONNX}", exported, [host[..., :n].copy() for n in lengths])
        steps.difference(ours, theirs, limit)
    for each in turns.values():  # A length is new only once, so these turns add up to one.
        each[:] = [np.concatenate(each)]

    net(x)
    stream = chainer_deconv.streamed(net)
    chunks = {n: [x[..., at : at + n].copy() for at in range(0, frames, n)] for n in (8, 1)}
    for each in [*chunks.values()] * 2:  # as for a server's earlier clients
        [*map(stream, each), stream.finish()]
    reach = stream.delay
    windows = [host[..., max(at - reach, 0) : at + reach + 1].copy() for at in range(frames)]
    for _ in range(rounds):
        timed(f"{frames} frames at once, frozen", net, [x])
        for size, each in chunks.items():
            found = timed(f"in chunks of {size}, streamed", stream, each)
            steps.difference(
                [np.concatenate([*found, to_cpu(stream.finish())], -1)], [whole], limit
            )
        timed(f"in chunks of 1, {ONNX} with {reach} more on each side", exported, windows)

    rows = [["milliseconds", "in all", "median", "99th percentile"]]
    for title, seconds in turns.items():
        figures = np.median(np.sum(seconds, 1)), *np.percentile(seconds, [50, 99])
        rows.append([title, *[report.number(1e3 * each) for each in figures]])
    return rows
