"""Time every candidate of each pass, to judge the rules that choose among them, or to fit them."""

import argparse
import collections
import json
import math
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import layers
from chainer_deconv.core import settings
from chainer_deconv.core.errors import Refusal
from chainer_deconv.devices import CPU, device_of
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Routine
from chainer_deconv.operators.convolution import cpu
from chainer_deconv.operators.convolution.cpu.costs import COSTS
from chainer_deconv.operators.convolution.geometry import Axis, Geometry, Pass
from chainer_deconv.operators.convolution.problem import Problem

HOPELESS = 6  # times the estimate of the first: not worth timing


class Timing(NamedTuple):
    case: str
    name: str
    seconds: float
    method: str = ""
    terms: dict[str, float] | None = None


def geometry_of(layer: layers.Layer) -> Geometry:
    x, W, _, y = layer.shapes
    coarse, fine = (x, y) if layer.upward else (y, x)
    axes = map(Axis, coarse[2:], fine[2:], layer.kernel, layer.stride, layer.dilate, layer.pad)
    return Geometry(layer.batch, layer.groups, W[0] // layer.groups, W[1], tuple(axes))


def seconds(plan: Routine, problem: Problem, wait: Any = lambda: None) -> float:
    device = problem.device
    inputs, outputs = (
        [device.empty(*spec) for spec in specs] for specs in (problem.inputs, problem.outputs)
    )
    for array in inputs:
        array.fill(array.dtype.type(0.5))
    times: list[float] = []
    while len(times) < 3 or (len(times) < 20 and sum(times[1:]) < 0.01):
        began = time.perf_counter()
        plan(inputs, outputs, (1.0,))
        wait()
        times.append(time.perf_counter() - began)
    return min(times)


def on_cpu(case: str, geometry: Geometry, which: Pass) -> list[Timing]:
    problem = Problem(which, geometry, (np.dtype("f"),) * 3, CPU)
    level = native.level(settings.simd_level())
    options, found = cpu.options(problem, level), []
    for option in options:
        if (each := option.schedule).cycles < HOPELESS * options[0].schedule.cycles:
            routine = option._replace(schedule=each.settled()).build(level)
            found.append(
                Timing(case, each.name, seconds(routine, problem), each.method, each.terms)
            )
    return found


def on_gpu(case: str, geometry: Geometry, which: Pass, is_opencl: bool) -> list[Timing]:
    if is_opencl:
        import pyopencl.array

        from chainer_deconv.operators.convolution import opencl as backend

        queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
        sample, wait = pyopencl.array.empty(queue, 1, "f"), queue.finish
    else:
        import cupy

        from chainer_deconv.operators.convolution import cuda as backend

        sample, wait = cupy.empty(1, "f"), cupy.cuda.Device().synchronize
    problem, found = Problem(which, geometry, (np.dtype("f"),) * 3, device_of(sample)), []
    for candidate in backend.candidates(problem, settings.Settings()):
        try:
            found.append(Timing(case, candidate.name, seconds(candidate.build(), problem, wait)))
        except Refusal as error:
            print(f"{candidate.name}: {error}")
    return found


def fit(timings: list[Timing], gigahertz: float) -> dict[str, dict[str, float]]:
    from scipy.optimize import nnls

    fitted = {}
    for method, costs in COSTS.items():
        if not (own := [each for each in timings if each.method == method]):
            continue
        counts = np.array([[*(each.terms.get(term, 0) for term in costs), 1] for each in own])
        cycles = np.array([each.seconds for each in own]) * gigahertz * 1e9
        scale = cycles
        for _ in range(5):  # Dividing by the measurement alone would favour low estimates.
            values = nnls(counts / scale[:, None], cycles / scale)[0]
            scale = np.sqrt(cycles * (counts @ values))
        fitted[method] = {
            term: float(f"{value:.3g}") for term, value in zip(costs, values, strict=False)
        }
    return fitted


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    add = parser.add_argument
    add("--gpu", action="store_true", help="our CUDA kernels, instead of the CPU's")
    add("--opencl", action="store_true", help="our OpenCL kernels")
    add("--list", nargs="*", choices=layers.LISTS, default=["deconvolutions"])
    add("--sweep", type=int, default=0, metavar="COUNT", help="add random layers")
    add("--seed", type=int, default=0, help="of the sweep")
    add("--fit", type=float, metavar="GHZ", help="use one thread, and print the CPU's cost table")
    add("--out", type=Path, help="a JSON file for the timings")
    arguments = parser.parse_args()
    if arguments.fit:
        os.environ["OMP_NUM_THREADS"] = "1"
    is_cpu = not (arguments.gpu or arguments.opencl)
    chosen = [layer for name in arguments.list for layer in layers.listed(name, not is_cpu)]
    timings, losses = [], collections.defaultdict(list)
    for layer in chosen + layers.sweep(arguments.sweep, arguments.seed, not is_cpu):
        for which in Pass:
            task = f"{layer.name}, {which.title}", geometry_of(layer), which
            found = on_cpu(*task) if is_cpu else on_gpu(*task, arguments.opencl)
            if found:
                timings += found
                losses[which].append(found[0].seconds / min(each.seconds for each in found))
                times = "; ".join(f"{each.name} {each.seconds * 1e3:.3g}" for each in found)
                print(f"{losses[which][-1]:.2f} {task[0]}: {times}", flush=True)
    for which, own in losses.items():
        mean = math.exp(sum(map(math.log, own)) / len(own))
        print(f"{which.title}: the first over the fastest is {mean:.3f}, at most {max(own):.2f}")
    if arguments.out:
        arguments.out.write_text(json.dumps(timings))
    if arguments.fit:
        print(json.dumps(fit(timings, arguments.fit), indent=4))


if __name__ == "__main__":
    main()
