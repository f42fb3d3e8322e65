"""How an axis of a tile relates to the same axis of the whole input. Integers only.

Cut a multiple of the model's *alignment* off either end of the input, and every array in the model
is a part of what it was, except for some pixels at the cuts, which are *spoilt*.
"""

import math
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
    # The input pixels that it could lose before a padding at one end mirrors spoilt pixels.
    slack: Fraction | float = math.inf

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

    def mirrored(self, before: int, after: int) -> "Track":
        needed = 1 + max(self.spoilt[0] + after, self.spoilt[1] + before)
        return self._replace(slack=min(self.slack, (self.size - needed) * self.step))

    def joined(self, other: "Track") -> "Track":
        return self._replace(
            spoilt=(max(self.spoilt[0], other.spoilt[0]), max(self.spoilt[1], other.spoilt[1])),
            alignment=math.lcm(self.alignment, other.alignment),
            slack=min(self.slack, other.slack),
        )

    def resized(self, more_input: int) -> "Track":
        size = self.size + int(more_input / self.step)
        return self._replace(size=size, slack=self.slack + more_input)

    def _then(self, size: int, step: Fraction, first: int, stop: int) -> "Track":
        spoilt = max(first, 0), max(size - stop, 0)
        alignment = math.lcm(self.alignment, step.numerator)
        return Track(self.source, size, step, spoilt, alignment, self.slack)
