"""Time each patched layer against stock Chainer's, or against a copy of its bytes."""

import argparse
import contextlib
import functools
import timeit
from collections.abc import Callable
from typing import Any

import chainer
import chainer.functions as F
import numpy as np
import torch

import chainer_deconv
from benchmarks import report

SHAPES = [
    (1, 4, 2, 2),
    (2, 8, 8, 8),
    (4, 16, 16, 16),
    (64, 256, 2, 2),
    (4, 32, 32, 32),
    (8, 64, 56, 56),
]
GPU_SHAPES = [(64, 2048, 8, 8), (8, 4, 1024, 1024), (128, 64, 56, 56)]
# Too large for any cache, and for Python's share to count.
FLOOR_SHAPES = {
    False: [(256, 512, 16, 16), (32, 64, 128, 128), (8, 4, 1024, 1024)],
    True: [(2048, 512, 16, 16), (256, 64, 128, 128), (64, 4, 1024, 1024)],
}
# What both passes must read and write, in arrays of x's size. A norm reads its inputs twice.
TRAFFIC = {
    **dict.fromkeys(["batch norm", "group norm"], 8),
    **dict.fromkeys(["relu", "leaky_relu", "elu", "tanh", "softmax"], 5),
    **{"max pooling": 3, "average pooling": 2.5, "global pooling": 2, "concat": 7},
    **{"unpooling": 10, "resize": 10, "depth2space": 4, "MomentumSGD": 5, "Adam": 7},
}


def _of_channels(x: Any, count: int) -> list[Any]:
    return [chainer.Variable(x.xp.ones(x.shape[1], "f")) for _ in range(count)]


def _segnet(x: Any) -> Any:
    return F.upsampling_2d(*F.max_pooling_2d(x, 2, return_indices=True), 2, cover_all=False)


LAYERS: dict[str, Callable[[Any], Any]] = {
    "convolution": lambda x: F.convolution_2d(x, x.xp.ones((4, x.shape[1], 3, 3), "f"), pad=1),
    "batch norm": lambda x: F.batch_normalization(x, *_of_channels(x, 2)),
    "fixed batch norm": lambda x: F.fixed_batch_normalization(x, *_of_channels(x, 4)),
    "group norm": lambda x: F.group_normalization(x, 2, *_of_channels(x, 2)),
    "layer norm": lambda x: F.layer_normalization(
        flat := x.reshape(len(x), -1), *_of_channels(flat, 2)
    ),
    **{name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "sigmoid", "tanh")},
    "prelu": lambda x: F.prelu(x, *_of_channels(x, 1)),
    "arithmetic": lambda x: x * x + x * 2,
    "dropout": F.dropout,
    "max pooling": lambda x: F.max_pooling_2d(x, 3, 2, 1),
    "average pooling": lambda x: F.average_pooling_2d(x, 2),
    "global pooling": lambda x: F.average_pooling_2d(x, x.shape[2:]),
    "unpooling": lambda x: F.unpooling_2d(x, 2, cover_all=False),
    "upsampling": _segnet,
    "resize": lambda x: F.resize_images(x, (2 * x.shape[2], 2 * x.shape[3])),
    "depth2space": lambda x: F.depth2space(x, 2),
    "concat": lambda x: F.concat([x, x]),
    "pad": lambda x: F.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "constant"),
    "crop": lambda x: x[:, :, 1:, 1:],
    "softmax": F.softmax,
    "cross-entropy": lambda x: F.softmax_cross_entropy(x, x.xp.zeros_like(x.array[:, 0], "i")),
    "squared error": lambda x: F.mean_squared_error(x, x.array),
    "absolute error": lambda x: F.mean_absolute_error(x, x.array),
}


def passes(layer: Callable[[Any], Any], x: Any) -> Callable[[], object]:
    gy = (y := layer(chainer.Variable(x))).xp.ones_like(y.array)

    def both() -> None:
        y = layer(chainer.Variable(x))
        y.grad = gy
        y.backward()

    return both


def update(kind: Any, x: Any) -> Callable[[], object]:
    link = chainer.Link()
    with link.init_scope():
        link.W = chainer.Parameter(x.copy())
    link.W.grad = x
    optimizer = kind().setup(link)
    return lambda: optimizer.update()  # A bound method would stay stock's.


MAKERS = {name: functools.partial(passes, layer) for name, layer in LAYERS.items()} | {
    name: functools.partial(update, getattr(chainer.optimizers, name))
    for name in ("SGD", "MomentumSGD", "RMSprop", "Adam")
}


def over_stock(name: str, x: Any, wait: Callable[[], object]) -> float:
    call = MAKERS[name](x)

    def seconds(repeats: int) -> float:
        return timeit.timeit(
            lambda: ([call() is None for _ in range(repeats)], wait()), wait, number=1
        )

    repeats, best = int(0.003 / min(seconds(1), seconds(1))) + 1, [np.inf, np.inf]
    for _ in range(15 if repeats > 1 else 5):
        for side, state in enumerate((contextlib.nullcontext, chainer_deconv.patch)):
            with state():
                call()  # Python has just forgotten what it knew of the patched classes.
                best[side] = min(best[side], seconds(repeats))
    return best[0] / best[1]


def over_floor(name: str, x: Any, wait: Callable[[], object]) -> float:
    def seconds(call: Callable[[], object]) -> float:
        return min(timeit.repeat(lambda: (call(), call(), wait()), wait, repeat=5, number=1))

    target = torch.empty_like(source := torch.from_dlpack(x))
    with chainer_deconv.patch():
        own = seconds(MAKERS[name](x))
    return own / (seconds(lambda: target.copy_(source)) * TRAFFIC[name] / 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.patched", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="use GPU 0 instead of the CPU")
    parser.add_argument("--floor", action="store_true", help="compare with a copy, not with stock")
    arguments = parser.parse_args()
    xp, shapes = (chainer.cuda.cupy, SHAPES[::2] + GPU_SHAPES) if arguments.gpu else (np, SHAPES)
    wait = xp.cuda.runtime.deviceSynchronize if arguments.gpu else lambda: None
    title, names, ratio = "over stock", MAKERS, over_stock
    if arguments.floor:
        title, names, ratio = "times the floor", TRAFFIC, over_floor
        shapes = FLOOR_SHAPES[arguments.gpu]
    arrays = [xp.random.default_rng(0).standard_normal(shape, "f") for shape in shapes]
    rows = [[f"forward + backward, {title}", *("x".join(map(str, shape)) for shape in shapes)]]
    rows += [[name, *(report.number(ratio(name, x, wait)) for x in arrays)] for name in names]
    print(report.rst_table(rows))


if __name__ == "__main__":
    main()
