"""The layers to time: those of a file in lists/, or random ones."""

import dataclasses
import json
import math
import random
from pathlib import Path

LISTS = {path.stem: path for path in sorted(Path(__file__).with_name("lists").glob("*.json"))}


@dataclasses.dataclass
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
    dilate: list[int] = dataclasses.field(default_factory=list)
    op: str = "deconvolution"

    def __post_init__(self) -> None:
        self.dilate = self.dilate or [1] * len(self.size)

    @property
    def upward(self) -> bool:
        return self.op == "deconvolution"

    @property
    def options(self) -> dict:
        steps = {name: tuple(getattr(self, name)) for name in ("stride", "pad", "dilate")}
        return steps | {"groups": self.groups}

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of x, W, b and y."""
        spans = [step * (k - 1) + 1 for k, step in zip(self.kernel, self.dilate, strict=True)]
        axes = zip(self.size, spans, self.stride, self.pad, strict=True)
        if self.upward:
            pair, y = (self.c_in, self.c_out), [s * (d - 1) + k - 2 * p for d, k, s, p in axes]
        else:
            pair, y = (self.c_out, self.c_in), [(d + 2 * p - k) // s + 1 for d, k, s, p in axes]
        return [
            (self.batch, self.c_in, *self.size),
            (pair[0], pair[1] // self.groups, *self.kernel),
            (self.c_out,),
            (self.batch, self.c_out, *y),
        ]

    @property
    def operations(self) -> int:
        """Multiplications and additions in one pass."""
        x, W, _, y = self.shapes
        return 2 * math.prod(x if self.upward else y) * math.prod(W[1:])

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def padded(self) -> int:
        """The elements of the larger side, with its padding."""
        fine = self.shapes[3 if self.upward else 0]
        return math.prod(d + 2 * p for d, p in zip(fine, [0, 0, *self.pad], strict=True))

    @property
    def columns(self) -> int:
        """The elements that im2col makes of it."""
        return self.operations // 2 // self.shapes[1][0] * self.groups


TINY = Layer("tiny", 1, 4, 4, [4, 4], [3, 3], [1, 1], [0, 0], 1)  # all overhead


def listed(name: str, on_gpu: bool) -> list[Layer]:
    layers = []
    for entry in json.loads(LISTS[name].read_text()):
        gpu_batch, _ = entry.pop("gpu_batch"), entry.pop("like")
        layers.append(Layer(**entry | {"batch": gpu_batch if on_gpu else entry["batch"]}))
    return layers


def sweep(count: int, seed: int, on_gpu: bool, large: bool = False) -> list[Layer]:
    """`large` leaves out those with far less work than the listed ones."""
    draw = random.Random(seed)
    scale = 16 if on_gpu else 1
    least_operations, least_elements = (5e8, 3e6) if large else (2e6, 1e5)
    layers: list[Layer] = []
    while len(layers) < count:
        layer = _random_layer(draw, scale)
        operations, elements = layer.operations / scale, layer.elements / scale
        is_large = operations > least_operations or elements > least_elements
        # Stock Chainer must be able to run it too.
        fits = operations < 3e9 and elements < 1e7 and layer.columns / scale < 2e7
        fits = fits and layer.padded / scale < 1e8
        if min(layer.shapes[3]) > 0 and is_large and fits:
            layers.append(layer)
    return layers


_CHANNELS = [1, 1, 2, 3, 4, 8, 12, 16, 21, 32, 48, 64, 64, 96, 128, 128, 256, 256, 512, 1024, 2048]
_SIZES = [
    [1, 7, 32, 100, 256, 1000, 4096, 16000],
    [1, 1, 2, 4, 7, 8, 13, 16, 28, 32, 45, 64, 80, 128, 224, 300],
    [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 100],
]
_KERNEL_AND_STRIDE = [
    *[(1, 1), (3, 1), (3, 1), (3, 2), (4, 2), (2, 2)] * 3,
    *[(1, 2), (2, 1), (4, 1), (5, 1), (5, 2), (6, 2), (7, 1), (7, 2), (9, 1), (3, 3), (4, 4)],
    *[(8, 4), (9, 3), (11, 4), (16, 8), (31, 1)],
]


def _random_layer(draw: random.Random, scale: int) -> Layer:
    op, ndim = draw.choice(["convolution", "deconvolution"]), draw.choice([1, 2, 2, 2, 3])
    # Each axis is drawn by itself, but real layers are often square.
    axes = [_random_axis(draw, op, ndim) for _ in range(ndim)]
    axes = axes[:1] * ndim if draw.random() < 0.4 else axes
    c_in, c_out = draw.choice(_CHANNELS), draw.choice(_CHANNELS)
    c_out = draw.choice([c_out, c_out, c_in, max(c_in // 2, 1)])
    groups = math.gcd(c_in, c_out, draw.choice([1] * 8 + [2, 4, 32, c_in, c_in]))
    batch = draw.choice([1, 1, 2, 4, 8, 16, 32, 64]) * scale
    size, kernel, stride, pad, dilate = map(list, zip(*axes, strict=True))
    parts = zip("xkspd", (size, kernel, stride, pad, dilate), strict=True)
    name = f"{op[:-7]} n{batch} {c_in}>{c_out} g{groups} "
    name += " ".join(letter + ",".join(map(str, numbers)) for letter, numbers in parts)
    return Layer(name, batch, c_in, c_out, size, kernel, stride, pad, groups, dilate, op)


def _random_axis(draw: random.Random, op: str, ndim: int) -> tuple[int, int, int, int, int]:
    """Size, kernel, stride, pad and dilation."""
    size, (kernel, stride) = draw.choice(_SIZES[ndim - 1]), draw.choice(_KERNEL_AND_STRIDE)
    form = draw.random()
    if form < 0.1:  # The kernel covers the whole axis.
        return (size if op == "convolution" else 1), size, 1, 0, 1
    if form < 0.17:  # or much of it
        kernel = draw.randint(1, size)
        return size, kernel, draw.choice([1, 1, max(kernel // 4, 1), kernel]), 0, 1
    dilate = draw.choice([2, 2, 3, 4, 6, 12, 32, 128, 512]) if form < 0.32 else 1
    span = dilate * (kernel - 1) + 1
    return size, kernel, stride, draw.choice([0, *[max(span - stride + 1, 0) // 2] * 3]), dilate
