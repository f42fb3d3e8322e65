"""Run a model on small arrays of zeros, and follow the tiled axes through its graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.pooling import MaxPoolingWithSwitchesND, MaxUnpoolingND
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.tiling import rules
from chainer_deconv.tiling.rules import NotLocal, Tracks, Unknown
from chainer_deconv.tiling.tracks import Track

MOST_PROBE_PIXELS = 1 << 22  # in one channel of one sample, unless a tile has more

# Models take some sizes only. A probe keeps the input's remainder by one of these.
_MODULI = sorted(odd << shift for odd in (1, 3, 5, 7, 9, 15) for shift in range(23))

Run = Callable[[Shape], tuple[chainer.Variable, Any]]  # from a shape to the input and the result


class _Refusal(ArgumentError):
    pass


class Trace(NamedTuple):
    probe: Shape
    shape: Shape  # of the result
    tracks: Tracks  # of the result
    history: list[tuple[str, Tracks]]  # for each function's result

    @property
    def alignments(self) -> dict[int, int]:
        return {track.source: track.alignment for track in self.tracks.values()}


def analyse(run: Run, shape: Shape, tile: Sequence[int], is_trusting: bool) -> Trace:
    """Trace a probe that differs from `shape` by multiples of the model's alignment."""
    axes = [axis for axis, size in enumerate(tile, start=2) if shape[axis] > size]
    trace = _first_trace(run, shape, tile, axes, is_trusting)
    lacking = {a: (shape[a] - trace.probe[a]) % unit for a, unit in trace.alignments.items()}
    if any(lacking.values()):
        trace = _trace(run, _grown(trace.probe, lacking), axes, is_trusting)
    # Arguments that the model works out from sizes show only in a second size.
    larger = _trace(run, _grown(trace.probe, trace.alignments), axes, is_trusting)
    for (label, small), other in zip(trace.history, [*larger.history, None], strict=False):
        expected = {a: track.resized(trace.alignments[track.source]) for a, track in small.items()}
        if other is None or (not is_trusting and other[1] != expected):
            raise _refusal(label, "it changes with the input's size, as global pooling does")
    if larger.shape != tuple(
        trace.tracks[a].resized(trace.tracks[a].alignment).size if a in trace.tracks else size
        for a, size in enumerate(trace.shape)
    ):
        raise _refusal("its result", "it does not grow with the input, as after global pooling")
    return trace


def _first_trace(
    run: Run, shape: Shape, tile: Sequence[int], axes: list[int], is_trusting: bool
) -> Trace:
    """Of the smallest probe that the model takes.

    An axis that shrinks to one pixel is hard to follow, so that, or a refusal, gets one larger try.
    """
    *early, last = _probes(shape, tile, axes)
    doubtful = 0  # the size of such a probe
    for probe in early:
        if (size := min(probe[axis] for axis in axes)) < 2 * doubtful:
            continue
        try:
            trace = _trace(run, probe, axes, is_trusting)
            if doubtful or all(t.size > 1 for _, tracks in trace.history for t in tracks.values()):
                return trace
        except _Refusal:
            if doubtful:
                raise
        except Exception:  # If the size is not to blame, the last probe raises it again.
            continue
        doubtful = size
    return _trace(run, last, axes, is_trusting)


def _probes(shape: Shape, tile: Sequence[int], axes: list[int]) -> Iterator[Shape]:
    most, previous = max(MOST_PROBE_PIXELS, math.prod(map(min, tile, shape[2:]))), None
    for modulus in (each for each in _MODULI if each >= 8):
        probe = tuple(
            min(size, modulus + size % modulus) if axis in axes else size
            for axis, size in enumerate(shape)
        )
        if previous and math.prod(probe[2:]) > most:
            return
        if probe != previous:
            yield probe
        previous = probe


def _grown(shape: Shape, more: dict[int, int]) -> Shape:
    return tuple(size + more.get(axis, 0) for axis, size in enumerate(shape))


class _Observer(chainer.FunctionHook):
    """Keeps the graph but none of its arrays, and notes along which axes each input varies."""

    def __init__(self) -> None:
        self.varying: dict[Any, list[list[bool]]] = {}

    def forward_postprocess(self, node: Any, inputs: Sequence[Any]) -> None:
        node._input_indexes_to_retain = node._output_indexes_to_retain = None
        chainer.config.enable_backprop = True  # even if the model has turned it off for a block
        if isinstance(node, MaxUnpoolingND):
            poolings = (each for each in self.varying if isinstance(each, MaxPoolingWithSwitchesND))
            node.axes = next((each.axes for each in poolings if each.switches is node.switches), ())
        self.varying[node] = [_varying_axes(array) for array in inputs]


def _varying_axes(array: Any) -> list[bool]:
    pairs = zip(getattr(array, "shape", ()), getattr(array, "strides", ()), strict=False)
    return [size > 1 and stride != 0 for size, stride in pairs]


def _trace(run: Run, probe: Shape, axes: list[int], is_trusting: bool) -> Trace:
    with _Observer() as observer, chainer.force_backprop_mode(), np.errstate(all="ignore"):
        x, y = run(probe)
    known = {x.node: {axis: Track(axis, probe[axis]) for axis in axes}}
    history, needed = [], _ancestors(y)
    for node, varying in observer.varying.items():  # in the order of their calls
        if node in needed and any(each in known for each in node.inputs):
            for output in filter(None, (each() for each in node.outputs)):
                known[output] = _through(node, known, varying, output.shape, is_trusting)
                history.append((node.label, known[output]))
    if y.node not in known:
        if not is_trusting:
            raise _refusal("its graph", "no function leads from the input to the result", True)
        known[y.node] = rules.guess(known[x.node], probe, y.shape)
    return Trace(probe, y.shape, known[y.node], history)


def _ancestors(variable: chainer.Variable) -> set[Any]:
    found, waiting = set(), [variable.node]
    while waiting:
        node = waiting.pop().creator_node
        if node is not None and node not in found:
            found.add(node)
            waiting += node.inputs
    return found


def _through(
    node: Any, known: dict[Any, Tracks], varying: list[list[bool]], shape: Shape, is_trusting: bool
) -> Tracks:
    function = node.function if isinstance(node, chainer.FunctionAdapter) else node
    sources = [each for each in node.inputs if each in known]
    try:
        try:
            found = [rules.follow(function, known[each], each.shape, shape) for each in sources]
            _check_others(function, known, varying, found[0], len(shape))
        except Unknown:
            if not is_trusting:
                raise
            found = [rules.guess(known[sources[0]], sources[0].shape, shape)]
        return _joined(found)
    except (NotLocal, Unknown) as reason:
        raise _refusal(node.label, str(reason), isinstance(reason, Unknown)) from None


def _check_others(
    function: Any, known: dict[Any, Tracks], varying: list[list[bool]], tracks: Tracks, ndim: int
) -> None:
    """The inputs that do not come from x, and any array that the function holds."""
    if layer_of(function):
        if any(each in known for each in function.inputs[1:]):
            raise NotLocal("its weights depend on the input")
        return
    others = [
        axes for each, axes in zip(function.inputs, varying, strict=True) if each not in known
    ]
    others += [_varying_axes(getattr(function, name, None)) for name in ("value", "condition")]
    if type(function).__module__.endswith((".basic_math", ".where")):  # These broadcast.
        others = [[False] * (ndim - len(axes)) + axes for axes in others]
    if any(len(axes) == ndim and axes[axis] for axes in others for axis in tracks):
        raise Unknown("it takes an array that varies with position, but that no function made of x")


def _joined(alternatives: list[Tracks]) -> Tracks:
    joined, *others = alternatives
    for other in others:
        if {a: t[:3] for a, t in other.items()} != {a: t[:3] for a, t in joined.items()}:
            raise NotLocal("it joins arrays whose axes or scales differ")
        joined = {axis: track.joined(other[axis]) for axis, track in joined.items()}
    return joined


def _refusal(what: str, reason: str, halo_helps: bool = False) -> _Refusal:
    hint = ". If it is local, give halo=, the input pixels that a tile needs on each side"
    return _Refusal(f"the model cannot be tiled, because of {what}: {reason}{hint * halo_helps}")
