"""The three passes as plain float64 loops over taps. Shares no code with the package."""

import dataclasses
import functools

import numpy as np

TOLERANCE = {2: 2e-3, 4: 1e-5, 8: 1e-12, 16: 1e-12}  # by item size, as a share of the peak


@dataclasses.dataclass(frozen=True)
class Layer:
    """A deconvolution. One integer stands for every axis."""

    size: tuple
    kernel: object
    stride: object = 1
    pad: object = 0  # an axis may have a (before, after) pair
    dilate: object = 1
    extra: object = 0  # outsize minus the natural size
    batch: int = 2
    c_in: int = 3
    c_out: int = 2
    groups: int = 1

    def __post_init__(self):
        for name in ("kernel", "stride", "pad", "dilate", "extra"):
            if isinstance(getattr(self, name), int):
                object.__setattr__(self, name, (getattr(self, name),) * len(self.size))
        pairs = tuple((pad, pad) if isinstance(pad, int) else pad for pad in self.pad)
        object.__setattr__(self, "pad", pairs)

    @functools.cached_property
    def outsize(self):
        axes = self.size, self.kernel, self.stride, self.pad, self.dilate, self.extra
        return tuple(
            s * (d - 1) + di * (k - 1) + 1 - sum(p) + e
            for d, k, s, p, di, e in zip(*axes, strict=True)
        )

    @property
    def shapes(self):
        """Of x, W, b and y."""
        return (
            (self.batch, self.c_in, *self.size),
            (self.c_in, self.c_out // self.groups, *self.kernel),
            (self.c_out,),
            (self.batch, self.c_out, *self.outsize),
        )

    @property
    def options(self):
        names = ("stride", "pad", "outsize", "dilate", "groups")
        return {name: getattr(self, name) for name in names}

    def arrays(self, dtype="float32", seed=0):
        """Random x, W, b and gy."""
        random = np.random.default_rng(seed)
        return [random.standard_normal(shape).astype(dtype) for shape in self.shapes]

    def joins(self):
        """For each group and tap: indices of the matching parts of x, W and y."""
        c_in, c_out = self.c_in // self.groups, self.c_out // self.groups
        for tap in np.ndindex(*self.kernel):
            inputs, outputs = [], []
            for axis, t in enumerate(tap):
                pixels = np.arange(self.size[axis])
                targets = pixels * self.stride[axis] + t * self.dilate[axis] - self.pad[axis][0]
                inside = (targets >= 0) & (targets < self.outsize[axis])
                inputs.append(pixels[inside])
                outputs.append(targets[inside])
            for group in range(self.groups):
                ins = slice(group * c_in, (group + 1) * c_in)
                outs = slice(group * c_out, (group + 1) * c_out)
                yield (
                    (slice(None), ins, *np.ix_(*inputs)),
                    (ins, slice(None), *tap),
                    (slice(None), outs, *np.ix_(*outputs)),
                )


def deconvolution(layer, x, W, b=None):
    x, W, y = x.astype(float), W.astype(float), np.zeros(layer.shapes[3])
    for at_x, at_W, at_y in layer.joins():
        y[at_y] += np.einsum("ni...,io->no...", x[at_x], W[at_W])
    return _biased(y, b)


def convolution(layer, y, W, b=None):
    y, W, x = y.astype(float), W.astype(float), np.zeros(layer.shapes[0])
    for at_x, at_W, at_y in layer.joins():
        x[at_x] += np.einsum("no...,io->ni...", y[at_y], W[at_W])
    return _biased(x, b)


def filter_gradient(layer, x, y):
    x, y, W = x.astype(float), y.astype(float), np.zeros(layer.shapes[1])
    for at_x, at_W, at_y in layer.joins():
        W[at_W] = np.tensordot(x[at_x], y[at_y], [_all_but_channels(x)] * 2)
    return W


def rectified(array, slope):
    return np.where(array < 0, array * slope, array)


def everything(layer, x, W, b, gy):
    """y, gx, gW and gb."""
    return (
        deconvolution(layer, x, W, b),
        convolution(layer, gy, W),
        filter_gradient(layer, x, gy),
        gy.astype(float).sum(_all_but_channels(gy)),
    )


def assert_close(actual, expected, tolerance=None):
    actual = actual.get() if hasattr(actual, "get") else actual
    assert actual.shape == expected.shape
    limit = (tolerance or TOLERANCE[actual.itemsize]) * np.abs(expected).max(initial=0)
    error = np.abs(actual.astype(float) - expected).max(initial=0)
    assert error <= limit, f"off by {error:.3g}, over the limit {limit:.3g}"


def _all_but_channels(array):
    return (0, *range(2, array.ndim))


def _biased(array, b):
    return array if b is None else array + b.astype(float).reshape(-1, *[1] * (array.ndim - 2))


def scattered(random, shape, dtype):
    """Normal numbers, at times as a view with gaps or with a reversed axis."""
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    whole = random.standard_normal(tuple(np.multiply(shape, abs(steps)))).astype(dtype)
    return whole[(*(slice(None, None, step) for step in steps), ...)]
