"""Changing sizes and tiny calls, where the way to a kernel takes longer than the kernel."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import torch

import chainer_deconv
from benchmarks import report
from benchmarks.machine import Machine
from chainer_deconv import ops
from chainer_deconv.engine import plans, selection
from chainer_deconv.operators.convolution import cpu, geometry

Run = Callable[[], Any]


class Case(NamedTuple):
    name: str
    make: Callable[[], Run]  # Each side makes its own, from one seed.
    target: float
    epoch: int = 0  # If it is 1 or 2, each round starts as a new process does, and times that run.
    peer: Callable[[], Run] | None = None  # by default the same, in stock Chainer


def cases(machine: Machine) -> Iterator[Case]:
    device = 0 if machine.on_gpu else -1

    def draw(*shape: int) -> Any:
        return machine.xp.asarray(np.random.default_rng(0).standard_normal(shape, "f"))

    def epoch(layers: Callable[[], list[Any]], shapes: list[tuple[int, ...]], trains: bool) -> Run:
        model, inputs = chainer.Sequential(*layers()).to_device(device), [draw(*s) for s in shapes]
        optimizer = chainer.optimizers.MomentumSGD(1e-3).setup(model)

        def run() -> Any:
            with chainer.using_config("enable_backprop", trains):
                for x in inputs:
                    y = model(x)
                    if trains:
                        optimizer.update(F.mean, y * y)
            return y.array

        return run

    def three() -> list[Any]:
        layers = [L.Convolution1D(a, b, 3, pad=1) for a, b in [(32, 64), (64, 64), (64, 8)]]
        return [layers[0], F.relu, layers[1], F.relu, layers[2]]

    def planar() -> list[Any]:
        down, up = L.Convolution2D(8, 16, 3, 2, 1), L.Deconvolution2D(16, 3, 4, 2, 1)
        return [L.Convolution2D(3, 8, 3, pad=1), F.relu, down, F.relu, up]

    def blocks() -> list[Any]:
        widths = [(16, 32), *[(32, 32)] * 9]
        layers = [
            (L.Convolution1D(*w, 3, pad=1), L.BatchNormalization(w[1]), F.relu) for w in widths
        ]
        return [each for block in layers for each in block]

    def updates(count: int, all_train: bool = True) -> Run:
        model = chainer.ChainList(*[L.Bias(0, (64,)) for _ in range(count)]).to_device(device)
        optimizer = chainer.optimizers.MomentumSGD().setup(model)
        for number, parameter in enumerate(model.params()):
            parameter.grad, parameter.update_rule.hyperparam.lr = draw(64), 0.01 / (1 + number)
            parameter.update_rule.enabled = all_train or number % 2 == 0
        return lambda: [optimizer.update() for _ in range(1000 // count)] and model[0].b.array

    def repeated(layer: Callable[[Any], Any], *shape: int, count: int = 20) -> Run:
        x = chainer.Variable(draw(*shape))
        return lambda: [layer(x).array for _ in range(count)][-1]

    def tiny(is_ours: bool, backward: bool) -> Run:
        arrays = draw(1, 3, 5, 5), draw(3, 2, 3, 3), draw(2), draw(1, 2, 11, 11)
        tensors = [torch.from_dlpack(each).requires_grad_(backward) for each in arrays]
        x, W, b = (chainer.Variable(each, requires_grad=backward) for each in arrays[:3])

        def ours() -> Any:
            y = chainer_deconv.deconvolution_nd(x, W, b, 2)
            if backward:
                x.cleargrad(), W.cleargrad(), b.cleargrad()
                y.grad = arrays[3]
                y.backward()
            return y.array

        def theirs() -> Any:
            y = torch.nn.functional.conv_transpose2d(*tensors[:3], 2)
            if backward:
                tensors[0].grad = tensors[1].grad = tensors[2].grad = None
                y.backward(tensors[3])
            return y

        return lambda: [(ours if is_ours else theirs)() for _ in range(300)][-1]

    order, bind = np.random.default_rng(0).permutation, functools.partial
    lengths, sides = (
        order(range(50, 171)).tolist(),
        order([(h, w) for h in range(45, 56) for w in range(45, 56)]).tolist(),
    )
    nine = lambda: [L.Convolution1D(32, 32, 3, pad=1) for _ in range(9)]  # noqa: E731
    yield Case(
        "training, new lengths", bind(epoch, three, [(4, 32, n) for n in lengths], True), 1.2, 1
    )
    yield Case(
        "training, new sides", bind(epoch, planar, [(2, 3, *s) for s in sides], True), 1.2, 1
    )
    yield Case(
        "inference, new lengths",
        bind(epoch, nine, [(1, 32, n + 90) for n in lengths], False),
        1.5,
        1,
    )
    yield Case(
        "10 blocks, 200 lengths again",
        bind(epoch, blocks, [(4, 16, n) for n in range(50, 250)], True),
        2.5,
        2,
    )
    yield Case("100 rates", bind(updates, 100), 1)
    yield Case("100 rates, every other one off", bind(updates, 100, False), 1)
    yield Case("one parameter", bind(updates, 1), 0.95)
    yield Case("small arrays", bind(repeated, lambda x: F.tanh(x * 0.5 + x), 4, 8, count=300), 0.95)
    yield Case(
        "unpooling of one pixel",
        bind(repeated, bind(F.unpooling_2d, ksize=32, cover_all=False), 16, 64, 1, 1),
        1,
    )
    yield Case(
        "pooling of a column",
        bind(repeated, bind(F.max_pooling_2d, ksize=(48, 1)), 32, 100, 48, 1),
        1,
    )
    for name, backward in ("forward", False), ("with backward", True):
        yield Case(
            f"tiny deconvolution, {name}",
            bind(tiny, True, backward),
            1,
            0,
            bind(tiny, False, backward),
        )


def forget() -> None:
    plans.forget()
    for each in (
        selection.select,
        cpu._ranked,
        geometry.convolution_geometry,
        geometry.deconvolution_geometry,
    ):
        each.cache_clear()


def measure(case: Case, machine: Machine, rounds: int) -> list[float]:
    """The median seconds of ours and of the peer."""
    sides, results, samples = [], [], ([], [])
    for make, state in (
        (case.make, chainer_deconv.patch),
        (case.peer or case.make, contextlib.nullcontext),
    ):
        np.random.seed(0)
        sides.append((run := make(), state))
        with state():
            results.append(machine.tensor(getattr(found := run(), "detach", lambda f=found: f)()))
    if not (results[0] - results[1]).norm() <= 2e-2 * results[1].norm():
        raise SystemExit(f"{case.name}: the results differ")
    for _ in range(rounds):
        for (run, state), times in zip(sides, samples, strict=True):
            if case.epoch:
                forget()
            with state():
                if case.epoch != 1:
                    run()
                machine.rest()
                times.append(machine.seconds(run))
    return [*map(statistics.median, samples)]


def planning_seconds(machine: Machine) -> float:
    """What a warm layer's call takes more at a new size than at a known one."""
    W = machine.xp.ones((32, 32, 3), "f")
    inputs = [machine.xp.ones((1, 32, n), "f") for n in range(193, 225)]

    def run() -> None:
        for x in inputs:
            ops.convolution(x, W, pad=1)

    def difference() -> float:
        forget(), ops.convolution(machine.xp.ones((2, 32, 200), "f")[:1, :, ::-1], W, pad=1)
        first, _, warm = (machine.seconds(run) for _ in range(3))
        return (first - warm) / len(inputs)

    return statistics.median(difference() for _ in range(15))


def table(machine: Machine, rounds: int) -> str:
    rows = [["case", "ours, ms", "peer, ms", "speed-up", "target"]]
    for case in cases(machine):
        ours, peer = measure(case, machine, rounds)
        rows.append(
            [case.name, *map(report.number, (1e3 * ours, 1e3 * peer, peer / ours, case.target))]
        )
    heading = f"{machine.describe()}.\nThe peer is stock Chainer, or for the tiny layer PyTorch."
    planning = f"\nPlanning a warm layer at a new size: {1e6 * planning_seconds(machine):.0f} µs."
    return f"{heading}\n\n{report.rst_table(rows)}\n{planning}\n"
