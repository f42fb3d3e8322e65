"""Choose the sizes at which to trace a model, and check that it is the same model at each.

A model's Python may work out arguments from ``x.shape``, which no single graph shows.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from chainer_deconv.core.dtypes import Dtype
from chainer_deconv.core.integers import Shape
from chainer_deconv.tiling import tracing
from chainer_deconv.tiling.runner import Runner
from chainer_deconv.tiling.tracing import NotTileable, Result, Step, Trace
from chainer_deconv.tiling.tracks import Track

# In pixels of one channel of one sample, unless a tile has more.
MOST_PROBE_PIXELS, LONG_PROBE_PIXELS = 1 << 22, 1 << 16
LONGEST_PERIOD = 512  # of a model that pads to a multiple

# Models take some sizes only. A probe keeps the input's remainder by one of these.
_MODULI = sorted(odd << shift for odd in (1, 3, 5, 7, 9, 15) for shift in range(23))


@dataclasses.dataclass
class Prober:
    runner: Runner
    shape: Shape
    dtype: Dtype
    tile: Shape
    axes: list[int]  # those that are cut
    is_trusting: bool
    is_approximate: bool

    def analyse(self) -> tuple[Shape, list[Result]]:
        """A probe that differs from the input by multiples of the alignment, and its results."""
        base, units = self._first_trace(), {}
        for axis in self.axes:
            base, units[axis] = self._settled(base, axis)
        results = [result._replace(tracks=dict(result.tracks)) for result in base.results]
        for axis, unit in units.items():
            if self.is_approximate:
                self._track_by_sizes(results, base, axis, unit)
            for tracks in (result.tracks for result in results):
                own = {a: t._replace(alignment=unit) for a, t in tracks.items() if t.source == axis}
                tracks |= own
        return base.probe, results

    def _trace(self, probe: Shape) -> Trace:
        # The values differ from probe to probe, to expose a constant that is made of them.
        x = np.random.default_rng(probe).random(probe, "f").astype(self.dtype, copy=False)
        return tracing.trace(
            self.runner, x, [] if self.is_approximate else self.axes, self.is_trusting
        )

    def _first_trace(self) -> Trace:
        """Of the smallest probe that the model takes.

        An axis that shrinks to one pixel is hard to follow: that, or a refusal, gets a larger try.
        """
        *early, last = self._probes()
        doubtful = 0  # the size of such a probe
        for probe in early:
            if (size := min(probe[axis] for axis in self.axes)) < 2 * doubtful:
                continue
            try:
                trace = self._trace(probe)
                if doubtful or all(t.size > 1 for s in trace.steps for t in s.tracks.values()):
                    return trace
            except NotTileable:
                if doubtful:
                    raise
            except Exception:  # If the size is not to blame, the last probe raises it again.
                continue
            doubtful = size
        return self._trace(last)

    def _probes(self) -> Iterator[Shape]:
        most, previous = self._most(MOST_PROBE_PIXELS), None
        for modulus in (each for each in _MODULI if each >= 8):
            probe = tuple(
                min(size, modulus + size % modulus) if axis in self.axes else size
                for axis, size in enumerate(self.shape)
            )
            if previous and math.prod(probe[2:]) > most:
                return
            if probe != previous:
                yield probe
            previous = probe

    def _most(self, pixels: int) -> int:
        return max(pixels, math.prod(map(min, self.tile, self.shape[2:])))

    def _settled(self, base: Trace, axis: int) -> tuple[Trace, int]:
        """The least period with which the model repeats itself along an axis, and a trace for it.

        The graph's own alignment is not enough if the model pads its input to a multiple.
        """
        tracks = (t for result in base.results for t in result.tracks.values() if t.source == axis)
        alignment, length = math.lcm(*(track.alignment for track in tracks)), self.shape[axis]
        across = math.prod(base.probe[2:]) // base.probe[axis]
        longest = min(length, self._most(LONG_PROBE_PIXELS) // across)
        errors: list[Exception] = []
        for unit in sorted({math.lcm(alignment, m) for m in _MODULI if m <= LONGEST_PERIOD}):
            if errors and (unit > min(length, LONGEST_PERIOD) or unit * across > MOST_PROBE_PIXELS):
                break
            least = max(base.probe[axis], unit if errors else 1)
            start = least + (length - least) % unit
            far = max(longest - (longest - length) % unit, start + 3 * unit * self.is_approximate)
            try:
                first, second = (self._at(base, axis, size) for size in (start, start + unit))
                self._compare(first, second, second, axis)
                if far > start + unit and (long := self._long(base, axis, far)):
                    self._compare(first, second, long, axis)
                return first, unit
            except Exception as error:  # The model may refuse a size, too.
                errors.append(error)
        raise next((each for each in errors if isinstance(each, NotTileable)), errors[0])

    def _at(self, base: Trace, axis: int, size: int) -> Trace:
        probe = (*base.probe[:axis], size, *base.probe[axis + 1 :])
        return base if probe == base.probe else self._trace(probe)

    def _long(self, base: Trace, axis: int, size: int) -> Trace | None:
        try:
            return self._at(base, axis, size)
        except NotTileable:
            raise
        except Exception:  # A limit on the size may be the very reason for tiling.
            return None

    def _compare(self, first: Trace, second: Trace, other: Trace, axis: int) -> None:
        unit, more = (each.probe[axis] - first.probe[axis] for each in (second, other))
        is_whole = other is second or other.probe[axis] >= self.shape[axis]
        for a, b, c in zip(first.steps, second.steps, other.steps, strict=False):
            if self.is_approximate:
                agrees = _grows_evenly(a.shape, b.shape, c.shape, more // unit)
            else:
                grown = {k: t.resized(more * (t.source == axis)) for k, t in a.tracks.items()}
                agrees = c.tracks == grown and c.shape == tracing.shape_with(a.shape, grown)
                agrees &= (c.label, c.constants) == (a.label, a.constants)
                # A bound that no probe reaches may still cut the real input.
                agrees &= is_whole or not other.probe[axis] < c.bound < self.shape[axis]
            if not agrees or (c is other.steps[-1]) != (a is first.steps[-1]):
                raise _varies(c)

    def _track_by_sizes(self, results: list[Result], base: Trace, axis: int, unit: int) -> None:
        larger = self._at(base, axis, base.probe[axis] + unit).results
        for result, other in zip(results, larger, strict=True):
            growth = np.subtract(other.shape, result.shape)
            if np.count_nonzero(growth) != 1 or growth.sum() < 0:
                raise NotTileable.of("its result", "it does not grow with the input along one axis")
            own, step = int(growth.argmax()), Fraction(unit, int(growth.sum()))
            result.tracks[own] = Track(axis, result.shape[own], step)


def _grows_evenly(a: Sequence[int], b: Sequence[int], c: Sequence[int], units: int) -> bool:
    """An array that does not grow at all, as after global pooling, may do as it likes."""
    sizes = zip(a, b, c, strict=False)
    return all(k <= max(i, j) or k - i == units * (j - i) for i, j, k in sizes)


def _varies(step: Step) -> NotTileable:
    reason = "it changes with the input's size or values, as global pooling does"
    return NotTileable.of(step.label, reason, step.line, tracing.APPROXIMATE)
