"""The layers to time: those of layers.json, or random plausible ones."""

import dataclasses
import json
import math
import random
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    batch: int
    c_in: int
    c_out: int
    size: list[int]
    kernel: list[int]
    stride: list[int]
    pad: list[int]
    groups: int

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of x, W, b and y."""
        axes = zip(self.size, self.kernel, self.stride, self.pad, strict=True)
        return [
            (self.batch, self.c_in, *self.size),
            (self.c_in, self.c_out // self.groups, *self.kernel),
            (self.c_out,),
            (self.batch, self.c_out, *(s * (d - 1) + k - 2 * p for d, k, s, p in axes)),
        ]

    @property
    def operations(self) -> int:
        """Multiplications and additions in one pass."""
        x, W, _, _ = self.shapes
        return 2 * math.prod(x) * math.prod(W[1:])

    @property
    def items(self) -> int:
        return sum(map(math.prod, self.shapes))


TINY = Layer("tiny", 1, 4, 4, [4, 4], [3, 3], [1, 1], [0, 0], 1)  # all overhead


def listed(on_gpu: bool) -> list[Layer]:
    layers = []
    for entry in json.loads(Path(__file__).with_suffix(".json").read_text()):
        entry["batch"] = entry["gpu_batch" if on_gpu else "batch"]
        layers.append(Layer(*(entry[field.name] for field in dataclasses.fields(Layer))))
    return layers


def sweep(count: int, seed: int, on_gpu: bool, large: bool = False) -> list[Layer]:
    """`large` leaves out those with far less work than the listed ones."""
    draw = random.Random(seed)
    scale = 16 if on_gpu else 1
    least_operations, least_items = (5e8, 3e6) if large else (2e7, 1e6)
    layers: list[Layer] = []
    while len(layers) < count:
        layer = _random_layer(draw, scale)
        operations, items = layer.operations / scale, layer.items / scale
        large_enough = operations > least_operations or items > least_items
        if large_enough and operations < 5e9 and items < 2e7:
            layers.append(layer)
    return layers


_KERNEL_STRIDE_PAD = [
    *[(4, 2, 1), (3, 2, 1), (2, 2, 0), (3, 1, 1)] * 3,
    *[(5, 2, 2), (6, 2, 2), (4, 1, 0), (5, 1, 2), (1, 1, 0), (3, 3, 0), (4, 4, 0), (7, 2, 3)],
    *[(8, 4, 2), (9, 3, 3), (16, 8, 4)],
]
_SIZES = [
    [32, 100, 256, 1000, 4096, 16000],
    [1, 2, 4, 7, 8, 14, 16, 28, 32, 45, 64, 100, 128, 256],
    [2, 4, 6, 8, 12, 16, 24, 32, 48],
]


def _random_layer(draw: random.Random, scale: int) -> Layer:
    ndim = draw.choice([1, 2, 2, 2, 3])
    kernel, stride, pad = draw.choice(_KERNEL_STRIDE_PAD)
    size, batch = draw.choice(_SIZES[ndim - 1]), draw.choice([1, 1, 2, 4, 8, 16, 32, 64]) * scale
    c_in = draw.choice([8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024])
    c_out, groups = draw.choice(
        [(c_in // 2, 1)] * 5
        + [(c_in, 1)] * 3
        + [(c_in // 4, 1), (1, 1), (3, 1), (c_in, c_in), (c_in, 4)]
    )
    name = f"n{batch} {c_in}>{c_out} g{groups} {size}^{ndim} k{kernel} s{stride}"
    return Layer(
        name, batch, c_in, c_out, *([n] * ndim for n in (size, kernel, stride, pad)), groups
    )
