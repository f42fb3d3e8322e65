"""Cover the results with tiles: what each reads, keeps and writes."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape, ceil_div
from chainer_deconv.tiling import probing, storage
from chainer_deconv.tiling.runner import Runner
from chainer_deconv.tiling.storage import Index
from chainer_deconv.tiling.tracing import Result
from chainer_deconv.tiling.tracks import Track


class Span(NamedTuple):
    """One result of one tile, on one axis."""

    size: int  # of what the model gives
    keep: slice  # of that
    write: slice  # of the whole result
    own: slice  # the part of `write` that it would have without blending
    fades: tuple[int, int] = (0, 0)  # pixels shared with the tile before, and with the one after


class Cut(NamedTuple):
    """One tile, on one axis."""

    read: slice
    spans: tuple[Span, ...]  # for each result


class Part(NamedTuple):
    """One result of one tile."""

    spans: tuple[Span, ...]  # for each axis

    @property
    def write(self) -> Index:
        return tuple(span.write for span in self.spans)

    @property
    def shared(self) -> Shape:
        return tuple(span.fades[0] for span in self.spans)

    @property
    def corner(self) -> Shape:
        return tuple(span.own.start for span in self.spans)

    @property
    def has_own(self) -> bool:
        """A smaller result may end before the last tile."""
        return all(span.own.start < span.own.stop or not span.size for span in self.spans)

    def taken_from(self, y: Array) -> Array:
        if y.shape != (expected := tuple(span.size for span in self.spans)):
            raise ArgumentError(
                f"the model cannot be tiled: a tile gave shape {y.shape}, not {expected}"
            )
        y = y[(*(span.keep for span in self.spans), ...)]
        for axis, (rising, falling) in enumerate(span.fades for span in self.spans):
            if rising or falling:
                weights = np.ones(y.shape[axis], y.dtype)
                weights[:rising] = (np.arange(rising) + 0.5) / rising
                weights[len(weights) - falling :] *= (falling - np.arange(falling) - 0.5) / falling
                y = y * storage.device_of(y).send(weights.reshape(-1, *[1] * (y.ndim - 1 - axis)))
        return y


class Tile(NamedTuple):
    read: Index
    parts: tuple[Part, ...]  # for each result

    def compute(self, runner: Runner, x: Array) -> list[Array]:
        results = [each.array for each in runner(x)[1:]]
        return list(map(Part.taken_from, self.parts, results)) if self.parts else results


class Plan(NamedTuple):
    shape: Shape  # of the input
    results: list[Result]  # for the whole input; unknown for a single tile that is not lazy
    cuts: dict[int, list[Cut]]  # by axis of the input

    @classmethod
    def of(cls, runner: Runner, x: Any, tile: Shape, halo: Shape | None, blends: bool) -> "Plan":
        shape = tuple(map(int, x.shape))
        axes = [
            axis for axis, size in enumerate(tile, start=2) if shape[axis] > size and all(shape)
        ]
        if not axes and not storage.is_lazy(x):
            return cls(shape, [], {})
        prober = probing.Prober(runner, shape, x.dtype, tile, axes, halo is not None, blends)
        probe, results = prober.analyse()
        results, cuts = [each.resized(np.subtract(shape, probe).tolist()) for each in results], {}
        for axis in axes:
            tracks = [next(t for t in r.tracks.values() if t.source == axis) for r in results]
            margins = [0] * len(tracks)
            if halo is not None:
                pixels = [math.ceil(halo[axis - 2] / track.step) for track in tracks]
                tracks = [t._replace(spoilt=(n, n)) for t, n in zip(tracks, pixels, strict=True)]
                fading = [blends and each.dtype.kind == "f" for each in results]
                margins = [n * fades for n, fades in zip(pixels, fading, strict=True)]
            cuts[axis] = list(_cuts(tracks, margins, shape[axis], tile[axis - 2], probe[axis]))
        return cls(shape, results, cuts)._if_it_saves(tile)

    def tiles(self) -> list[Tile]:
        found = []
        for cuts in itertools.product(*self.cuts.values()):
            chosen, parts = dict(zip(self.cuts, cuts, strict=True)), []
            for number, result in enumerate(self.results):
                spans = [
                    Span(size, slice(size), slice(0, size), slice(0, size)) for size in result.shape
                ]
                for axis, track in result.tracks.items():
                    if track.source in chosen:
                        spans[axis] = chosen[track.source].spans[number]
                parts.append(Part(tuple(spans)))
            read = (
                chosen[a].read if a in chosen else slice(0, n) for a, n in enumerate(self.shape)
            )
            found.append(Tile(tuple(read), tuple(parts)))
        return found

    def _if_it_saves(self, tile: Shape) -> "Plan":
        reads = {a: max(c.read.stop - c.read.start for c in cuts) for a, cuts in self.cuts.items()}
        share = math.prod(size / self.shape[axis] for axis, size in reads.items())
        if share > 0.75 and any(size > 2 * tile[axis - 2] for axis, size in reads.items()):
            warnings.warn(
                f"tiling saves little or nothing: with its overlap, a tile of {tile} reads "
                f"{tuple(reads.values())} pixels, {share:.0%} of the input",
                RuntimeWarning,
                stacklevel=4,
            )
        # An axis that some tile reads whole is better not cut at all.
        return self._replace(cuts={a: c for a, c in self.cuts.items() if reads[a] < self.shape[a]})


def _cuts(
    tracks: Sequence[Track], margins: Sequence[int], length: int, tile: int, least: int
) -> Iterator[Cut]:
    """The model takes `least` pixels, or more. Tiles fade over a margin on each side of a seam."""
    unit = math.lcm(*(track.alignment for track in tracks))
    widths = [int(max(tile // unit, 1) * unit / track.step) for track in tracks]
    spare = min(length - least, *(max(track.slack, 0) for track in tracks)) // unit * unit
    for number in range(max(map(ceil_div, [track.size for track in tracks], widths))):
        spans = [_span(number, *each) for each in zip(tracks, widths, margins, strict=True)]
        rooms = [
            ((write.start - t.spoilt[0]) * t.step, (t.size - write.stop - t.spoilt[1]) * t.step)
            for t, write in zip(tracks, [span.write for span in spans], strict=True)
            if write.start < write.stop
        ]
        before, after = (max(min(room) // unit, 0) * unit for room in zip(*rooms, strict=True))
        lacking = max(before + after - int(spare), 0)
        before, after = before - max(lacking - after, 0), max(after - lacking, 0)
        for index, (track, span) in enumerate(zip(tracks, spans, strict=True)):
            shift = int(before / track.step)
            keep = slice(span.write.start - shift, span.write.stop - shift)
            spans[index] = span._replace(size=track.resized(-before - after).size, keep=keep)
        yield Cut(slice(before, length - after), tuple(spans))


def _span(number: int, track: Track, width: int, margin: int) -> Span:
    seams = [min(each * width, track.size) for each in (number, number + 1)]
    before, after = (min(margin, width // 2, seam, track.size - seam) for seam in seams)
    write = slice(seams[0] - before, seams[1] + after)
    return Span(track.size, write, write, slice(*seams), (2 * before, 2 * after))
