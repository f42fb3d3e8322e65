"""Run the model itself on each tile, with an overlap that the user vouches for."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.devices import Device
from chainer_deconv.operations.base import Spec
from chainer_deconv.tiling import plan, storage
from chainer_deconv.tiling.plan import Part, Tile
from chainer_deconv.tracing import check_results
from chainer_deconv.tracing.parts import slices
from chainer_deconv.tracing.trace import Origin, Untraceable

MOST_PROBE_PIXELS = 1 << 22  # of one channel of one sample
_ODD_FACTORS = 1, 3, 5, 15, 7, 9, 25, 125  # of the strides that a probe can show


class Runner(NamedTuple):
    model: Callable[[chainer.Variable], Any]
    device: Device

    def __call__(self, x: Array) -> tuple[Any, list[Array]]:
        """The structure of its results, and their arrays."""
        with (
            chainer.using_config("train", False),
            chainer.using_config("use_static_graph", False),
            chainer.no_backprop_mode(),
            self.device.current(),
        ):
            found = self.model(chainer.Variable(storage.sent(x, self.device), requires_grad=False))
        structure, results = check_results(found)
        return structure, [chainer.as_variable(each).array for each in results]


class Track(NamedTuple):
    """How one axis of a result follows one of the input."""

    axis: int
    scale: Fraction


class Span(NamedTuple):
    """One result of one tile, on one axis."""

    given: range  # what the model gives, as a part of the whole result
    write: range
    own: range


class Vouched:
    levels = 0

    def __init__(
        self, runner: Runner, x: Spec, tile: Shape, axes: Sequence[int], halo: Shape, blends: bool
    ) -> None:
        self.runner, self.x, self.halo = runner, x, halo
        self.probe, self.units, self.tracks = self._analyse(axes)
        self.structure, found = runner(self._sample(self.probe))
        self.results = [
            Spec(self._resized(y.shape, n, x.shape), y.dtype) for n, y in enumerate(found)
        ]
        self.cuts = {axis: [*self._cuts(axis, tile[axis - 2], blends)] for axis in axes}

    def cut_where_it_saves(self, tile: Shape) -> "Vouched":
        reads = {axis: max(len(read) for read, _ in cuts) for axis, cuts in self.cuts.items()}
        self.cuts = {
            axis: self.cuts[axis] for axis in plan.worth_cutting(self.x.shape, tile, reads)
        }
        return self

    def check_locality(self) -> None:
        """More input beyond the halo must change nothing. That shows a maximum or a mean of it."""
        for axis, tracks in self.tracks.items():
            more = (
                ceil_div(2 * self.halo[axis - 2] + self.probe[axis], self.units[axis])
                * self.units[axis]
            )
            near = self.probe[axis] + more
            x = self._sample(_with(self.probe, axis, near + more))
            x[(*[slice(None)] * axis, slice(near, None))] *= 9
            pairs = zip(
                self.runner(x[slices(tuple(map(range, _with(self.probe, axis, near))))].copy())[1],
                self.runner(x)[1],
                tracks,
                strict=True,
            )
            for short, long, (own, scale) in pairs:
                safe = (
                    *[slice(None)] * own,
                    slice(max(short.shape[own] - math.ceil(self.halo[axis - 2] * scale), 0)),
                )
                a, b = (storage.on_host(each[safe]).astype("d") for each in (short, long))
                if np.nansum((a - b) ** 2) > (
                    1e-4 if short.itemsize > 2 else 1e-2
                ) ** 2 * np.nansum(b**2) * (short.dtype.kind == "f" or 1e4):
                    raise Untraceable(
                        f"it depends on the input's size or values beyond halo={self.halo}",
                        Origin("its result"),
                    )

    def tiles(self, level: int) -> Iterator[Tile]:
        for cuts in itertools.product(*self.cuts.values()):
            read, spans = (
                [*map(range, self.x.shape)],
                [[Span(*[range(n)] * 3) for n in y.shape] for y in self.results],
            )
            for axis, (read[axis], own) in zip(self.cuts, cuts, strict=True):
                for lines, track, span in zip(spans, self.tracks[axis], own, strict=True):
                    lines[track.axis] = span
            found = [
                Part(
                    tuple([s.write for s in lines]),
                    tuple([s.own for s in lines]),
                    tuple([2 * (s.own.start - s.write.start) for s in lines]),
                )
                for lines in spans
            ]
            yield Tile(
                tuple(read), tuple([part if all(part.own) else None for part in found]), spans
            )

    def compute(self, level: int, tile: Tile, x: Array, sums: Sequence[Array]) -> Sequence[Array]:
        pairs = zip(self.runner(x)[1], tile.detail, tile.parts, strict=True)
        return [self._faded(y, spans) for y, spans, part in pairs if part]

    def total(self, level: int, found: Any) -> list[Array]:
        return []

    def _faded(self, y: Array, spans: Sequence[Span]) -> Array:
        if y.shape != (expected := tuple([len(each.given) for each in spans])):
            raise ArgumentError(
                f"the model cannot be tiled: a tile gave shape {y.shape}, not {expected}"
            )
        for axis, (given, write, own) in enumerate(spans):
            y = y[
                (*[slice(None)] * axis, slice(write.start - given.start, write.stop - given.start))
            ]
            rising, falling = 2 * (own.start - write.start), 2 * (write.stop - own.stop)
            if rising or falling:
                weights = np.ones(len(write), y.dtype)
                weights[:rising] = (np.arange(rising) + 0.5) / rising
                weights[len(weights) - falling :] *= (falling - np.arange(falling) - 0.5) / falling
                y = y * storage.sent(
                    weights.reshape(-1, *[1] * (y.ndim - 1 - axis)), self.runner.device
                )
        return y

    def _sample(self, shape: Shape) -> Array:
        x = np.random.default_rng(0).random(shape, "f")
        return (x if self.x.dtype.kind == "f" else 9 * x).astype(self.x.dtype)

    def _sizes(self, shape: Shape) -> tuple[list[Shape], int]:
        """The shapes of all arrays in a run, of which the last so many are results."""
        with _Shapes() as hook, np.errstate(all="ignore"):
            results = self.runner(self._sample(shape))[1]
        return [*hook.found, *[each.shape for each in results]], len(results)

    def _analyse(self, axes: Sequence[int]) -> tuple[Shape, dict[int, int], dict[int, list[Track]]]:
        """A small input, and on each axis the period with which the model repeats itself."""
        error: Exception = Untraceable(
            "it does not grow evenly with the input", Origin("its result")
        )
        for step in sorted(odd << shift for odd in _ODD_FACTORS for shift in range(3, 16)):
            probe = tuple(
                [
                    min(n, step + n % step) if axis in axes else n
                    for axis, n in enumerate(self.x.shape)
                ]
            )
            if step > 8 and (
                math.prod(probe[2:]) > MOST_PROBE_PIXELS or step > 16 * max(self.x.shape[2:])
            ):
                break
            try:
                base = self._sizes(probe)
                found = {axis: self._growth(probe, base, axis, step) for axis in axes}
                return (
                    probe,
                    {a: unit for a, (unit, _) in found.items()},
                    {a: own for a, (_, own) in found.items()},
                )
            except ArgumentError as refusal:
                if not isinstance(refusal, chainer.utils.type_check.InvalidType | Untraceable):
                    raise
                error = refusal
            except Exception as refusal:  # The model may take only some sizes.
                error = refusal
        raise error

    def _growth(
        self, probe: Shape, base: tuple[list[Shape], int], axis: int, step: int
    ) -> tuple[int, list[Track]]:
        (first, count), unit = base, 1
        second, third = (self._sizes(_with(probe, axis, probe[axis] + n * step))[0] for n in (1, 3))
        for a, b, c in zip(
            *map(itertools.chain.from_iterable, (first, second, third)), strict=True
        ):
            if b > a and c - a == 3 * (b - a):
                unit = math.lcm(unit, Fraction(b - a, step).denominator)
            elif c > max(
                a, b
            ):  # One that does not grow, as after global pooling, may do as it likes.
                raise Untraceable("it does not grow evenly with the input", Origin("its result"))
        growths = [np.subtract(*pair) for pair in zip(second[-count:], first[-count:], strict=True)]
        if any(np.count_nonzero(each) != 1 or each.sum() < 0 for each in growths):
            raise Untraceable(
                "it does not grow with the input along one axis", Origin("its result")
            )
        return unit, [
            Track(int(each.argmax()), Fraction(int(each.sum()), step)) for each in growths
        ]

    def _resized(self, shape: Shape, number: int, to: Shape) -> Shape:
        for axis, tracks in self.tracks.items():
            own, scale = tracks[number]
            shape = _with(shape, own, shape[own] + int((to[axis] - self.probe[axis]) * scale))
        return shape

    def _cuts(self, axis: int, tile: int, blends: bool) -> Iterator[tuple[range, list[Span]]]:
        """Each cuts multiples of the period off both ends. Tiles fade over a halo at each seam."""
        length, unit, halo = self.x.shape[axis], self.units[axis], self.halo[axis - 2]
        tile, spare = max(tile // unit, 1) * unit, (length - self.probe[axis]) // unit * unit
        lines = [
            (y.shape[own], scale, math.ceil(halo * scale), y.dtype.kind == "f")
            for y, (own, scale) in zip(self.results, self.tracks[axis], strict=True)
        ]
        for number in range(max(math.ceil(size / (tile * scale)) for size, scale, *_ in lines)):
            spans, rooms = [], []
            for size, scale, margin, is_float in lines:
                seams = [min(int(n * tile * scale), size) for n in (number, number + 1)]
                fades = [
                    min(margin * blends * is_float, int(tile * scale) // 2, seam, size - seam)
                    for seam in seams
                ]
                spans.append(
                    (write := range(seams[0] - fades[0], seams[1] + fades[1]), range(*seams))
                )
                rooms += [
                    ((write.start - margin) / scale, (size - write.stop - margin) / scale)
                ] * bool(write)
            before, after = (max(min(room) // unit, 0) * unit for room in zip(*rooms, strict=True))
            lacking = max(before + after - spare, 0)
            before, after = before - max(lacking - after, 0), max(after - lacking, 0)
            given = [
                range(int(before * scale), size - int(after * scale)) for size, scale, *_ in lines
            ]
            yield (
                range(before, length - after),
                [Span(own, *span) for own, span in zip(given, spans, strict=True)],
            )


class _Shapes(chainer.FunctionHook):
    name = __name__

    def __init__(self) -> None:
        self.found: list[Shape] = []

    def forward_preprocess(self, node: Any, inputs: Sequence[Array]) -> None:
        self.found += [each.shape for each in inputs]


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]
