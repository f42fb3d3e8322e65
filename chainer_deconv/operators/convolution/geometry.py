"""What is asked, in integers: validated once, where it is made.

A layer ties a *coarse* array (a deconvolution's input) to a *fine* one (its output). On each axis,
tap ``t`` joins coarse index ``i`` to fine index ``i * stride + t * dilate - pad``, if that exists.
"""

import enum
import functools
import itertools
import math
from typing import NamedTuple

from chainer_deconv.core.arguments import Options
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape


class Role(enum.IntEnum):
    """The three arrays of a layer."""

    COARSE = 0
    FINE = 1
    W = 2


class Pass(enum.IntEnum):
    """Each computes one of the three arrays from the other two. It has that one's number."""

    CONVOLUTION = 0
    DECONVOLUTION = 1
    FILTER_GRADIENT = 2

    @property
    def result(self) -> Role:
        return ROLES[self]

    @property
    def operands(self) -> tuple[Role, Role]:
        return _OPERANDS[self]

    @property
    def title(self) -> str:
        return self.name.lower().replace("_", " ")


ROLES = tuple(Role)
_OPERANDS = dict(zip(reversed(Pass), itertools.combinations(Role, 2), strict=True))


class Axis(NamedTuple):
    coarse: int
    fine: int
    kernel: int
    stride: int
    dilate: int
    pad: int  # the leading one; the trailing one follows from the two sizes

    @property
    def span(self) -> int:
        """The extent of the dilated kernel."""
        return self.dilate * (self.kernel - 1) + 1

    @property
    def reach(self) -> int:
        """The fine size that no padding would give."""
        return self.stride * (self.coarse - 1) + self.span


UNIT_AXIS = Axis(coarse=1, fine=1, kernel=1, stride=1, dilate=1, pad=0)


class Geometry(NamedTuple):
    batch: int
    groups: int
    coarse_channels: int  # in one group
    fine_channels: int  # in one group
    axes: tuple[Axis, ...]

    @property
    def coarse_size(self) -> Shape:
        return tuple(axis.coarse for axis in self.axes)

    @property
    def fine_size(self) -> Shape:
        return tuple(axis.fine for axis in self.axes)

    @property
    def kernel_size(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel_size)

    def shape(self, role: Role) -> Shape:
        batch, groups, coarse_channels, fine_channels, axes = self
        sizes = [axis[role] for axis in axes]  # An axis starts with its three sizes.
        if role is Role.W:
            return groups * coarse_channels, fine_channels, *sizes
        return batch, groups * (fine_channels if role else coarse_channels), *sizes


def spatial_axes(x: Shape) -> int:
    if len(x) < 2:
        raise ArgumentError(f"x has shape {x}: it needs a batch axis and a channel axis")
    return len(x) - 2


@functools.lru_cache(maxsize=1024)
def deconvolution_geometry(x: Shape, W: Shape, b: Shape | None, options: Options) -> Geometry:
    groups = options.groups
    _check_ranks(x, W, options)
    if x[1] != W[0]:
        raise _channel_mismatch(x, W, "(c_in, c_out / groups, k...)", W[0], W[1] * groups)
    check_groups(groups, x[1], "input")
    _check_bias(b, W[1] * groups)
    axes = [_deconvolution_axis(i, x[2 + i], W[2 + i], options) for i in range(len(x) - 2)]
    return Geometry(x[0], groups, x[1] // groups, W[1], tuple(axes))


@functools.lru_cache(maxsize=1024)
def convolution_geometry(
    x: Shape, W: Shape, b: Shape | None, options: Options, cover_all: bool
) -> Geometry:
    groups = options.groups
    _check_ranks(x, W, options)
    check_groups(groups, x[1], "input")
    if x[1] != W[1] * groups:
        raise _channel_mismatch(x, W, "(c_out, c_in / groups, k...)", W[1] * groups, W[0])
    check_groups(groups, W[0], "output")
    _check_bias(b, W[0])
    axes = [_convolution_axis(i, x[2 + i], W[2 + i], options, cover_all) for i in range(len(x) - 2)]
    return Geometry(x[0], groups, W[0] // groups, W[1], tuple(axes))


def filter_geometry(x: Shape, gy: Shape, kernel: Shape, options: Options) -> Geometry:
    """The geometry of the deconvolution, with an outsize or an output_padding, from x to gy."""
    if len(gy) != len(x) or gy[0] != x[0]:
        raise ArgumentError(f"gy has shape {gy}: must have the batch size and rank of x, {x}")
    check_groups(options.groups, gy[1], "output")
    W = (x[1], gy[1] // options.groups, *kernel)
    # An output_padding reaches further than an outsize where dilate exceeds stride.
    furthest = tuple(max(pair) - 1 for pair in zip(options.stride, options.dilate, strict=True))
    options = options._replace(outsize=gy[2:], output_padding=furthest)
    try:
        return deconvolution_geometry(x, W, None, options)
    except ArgumentError as error:
        raise ArgumentError(f"x has shape {x} and gy has shape {gy}: {error}") from None


def _deconvolution_axis(index: int, size: int, kernel: int, options: Options) -> Axis:
    stride, outsize = options.stride[index], options.outsize[index]
    axis = Axis(size, 0, kernel, stride, options.dilate[index], 0)
    if options.pad is None:
        before, natural = max(axis.span - stride, 0) // 2, size * stride
    else:
        before, natural = options.pad[index][0], axis.reach - sum(options.pad[index])
    padded = natural + options.output_padding[index]
    least, most = max(natural - stride + 1, 1), max(natural + stride - 1, padded)
    if outsize is None or most < 1:
        outsize = padded
    elif not least <= outsize <= most:
        raise ArgumentError(
            f"outsize={options.outsize}: spatial axis {index} allows sizes from {least} to {most}, "
            f"not {outsize}"
        )
    if outsize < 1:
        raise _no_output(index, size, axis, options)
    return simplified(size, outsize, kernel, stride, axis.dilate, before)


def _convolution_axis(index: int, size: int, kernel: int, options: Options, cover: bool) -> Axis:
    stride, dilate = options.stride[index], options.dilate[index]
    span = dilate * (kernel - 1) + 1
    if options.pad is None:
        coarse = -(-size // stride)
        pad = max(stride * (coarse - 1) + span - size, 0) // 2
    else:
        pad, after = options.pad[index]
        coarse = (size + pad + after - span + (stride - 1 if cover else 0)) // stride + 1
    if coarse < 1:
        raise _no_output(index, size, Axis(0, size, kernel, stride, dilate, pad), options)
    return simplified(coarse, size, kernel, stride, dilate, pad)


def simplified(coarse: int, fine: int, kernel: int, stride: int, dilate: int, pad: int) -> Axis:
    """Shrink steps that are never taken, so that no back end sizes anything by them."""
    stride = stride if coarse > 1 else min(stride, max(fine + pad, 1))
    return Axis(coarse, fine, kernel, stride, dilate if kernel > 1 else 1, pad)


def _check_ranks(x: Shape, W: Shape, options: Options) -> None:
    rank = len(options.stride) + 2
    for name, shape in ("x", x), ("W", W):
        if len(shape) != rank:
            raise ArgumentError(
                f"{name} has shape {shape}: with {rank - 2} spatial axes it must have {rank} axes"
            )
    if 0 in W[2:]:
        raise ArgumentError(f"W has shape {W}: each kernel size must be at least 1")


def check_groups(groups: int, channels: int, side: str) -> None:
    if channels % groups:
        raise ArgumentError(f"groups={groups}: must divide the {channels} {side} channels")


def _check_bias(b: Shape | None, channels: int) -> None:
    if b is not None and b != (channels,):
        raise ArgumentError(
            f"b has shape {b}: must be ({channels},), one value for each output channel"
        )


def _channel_mismatch(x: Shape, W: Shape, layout: str, wanted: int, swapped: int) -> ArgumentError:
    message = (
        f"x has shape {x}, so {x[1]} channels, but W has shape {W} and takes {wanted}: "
        f"x must be (n, c_in, d...) and W {layout}"
    )
    if x[1] == swapped:
        other = "convolution" if layout.startswith("(c_in") else "deconvolution"
        message += f". W seems to be in {other}'s layout: swap its first two axes"
    if len(x) > 2 and x[-1] == wanted:
        message += ". x seems to be channels-last: use moveaxis(x, -1, 1)"
    return ArgumentError(message)


def _no_output(index: int, size: int, axis: Axis, options: Options) -> ArgumentError:
    pad = "'same'" if options.pad is None else _as_typed(options.pad)
    return ArgumentError(
        f"pad={pad} leaves no output on spatial axis {index} (input size {size}, kernel "
        f"{axis.kernel}, stride {axis.stride}, dilate {axis.dilate}): sizes must be at least 1"
    )


def _as_typed(pads: tuple[tuple[int, int], ...]) -> object:
    entries = tuple(before if before == after else (before, after) for before, after in pads)
    return entries[0] if len(set(entries)) == 1 and isinstance(entries[0], int) else entries
