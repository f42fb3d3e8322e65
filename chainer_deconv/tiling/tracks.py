"""How an axis of a tile relates to the same axis of the whole input. Integers only.

Cut a multiple of the model's *alignment* off either end of the input, and every array in the model
is a part of what it was, except for some pixels at the cuts, which are *spoilt*.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from chainer_deconv.core.integers import ceil_div


class Track(NamedTuple):
    """One axis of one array in the model."""

    source: int  # the axis of the input that it follows
    size: int
    step: Fraction = Fraction(1)  # input pixels for each of its own
    spoilt: tuple[int, int] = (0, 0)  # at the start and at the end
    alignment: int = 1

    def gathered(self, size: int, span: int, stride: int, pad: int) -> "Track":
        """After a convolution, a pooling, a crop (a negative pad) or a padding."""
        first = ceil_div(self.spoilt[0] + pad, stride)
        stop = (self.size - self.spoilt[1] + pad - span) // stride + 1
        return self._then(size, self.step * stride, first, stop)

    def spread(self, size: int, span: int, stride: int, pad: int = 0) -> "Track":
        """After a deconvolution, or any other way to enlarge."""
        first = (self.spoilt[0] - 1) * stride + span - pad
        stop = (self.size - self.spoilt[1]) * stride - pad
        return self._then(size, self.step / stride, first, stop)

    def joined(self, other: "Track") -> "Track":
        spoilt = max(self.spoilt[0], other.spoilt[0]), max(self.spoilt[1], other.spoilt[1])
        return self._replace(spoilt=spoilt, alignment=math.lcm(self.alignment, other.alignment))

    def resized(self, more_input: int) -> "Track":
        return self._replace(size=self.size + int(more_input / self.step))

    def _then(self, size: int, step: Fraction, first: int, stop: int) -> "Track":
        spoilt = max(first, 0), max(size - stop, 0)
        return Track(self.source, size, step, spoilt, math.lcm(self.alignment, step.numerator))


class Cut(NamedTuple):
    """One tile, on one axis."""

    source: int  # the input's axis
    read: slice  # of the input
    size: int  # of the model's result for that
    keep: slice  # of that result
    write: slice  # of the output


def cuts(output: Track, length: int, tile: int, least: int) -> Iterator[Cut]:
    """Cover the output for an input of `length`. The model takes `least` pixels, or more."""
    unit, step = output.alignment, output.step
    width = int(max(tile // unit, 1) * unit / step)
    for start in range(0, output.size, width):
        stop = min(start + width, output.size)
        room = start - output.spoilt[0], output.size - stop - output.spoilt[1]
        before, after = (max(pixels * step // unit, 0) * unit for pixels in room)
        # All these are multiples of the unit.
        lacking = max(least - (length - before - after), 0)
        before, after = before - max(lacking - after, 0), max(after - lacking, 0)
        shift = int(before / step)
        yield Cut(
            output.source,
            slice(before, length - after),
            output.resized(-before - after).size,
            slice(start - shift, stop - shift),
            slice(start, stop),
        )
