"""Run a model on a small array, and follow the tiled axes through its graph."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.pooling import MaxUnpoolingND, source_of
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.tiling import rules
from chainer_deconv.tiling.rules import NotLocal, Tracks, Unknown
from chainer_deconv.tiling.runner import Runner
from chainer_deconv.tiling.tracks import Track

HALO = "If it is local, give halo=, the input pixels that a tile needs on each side"
APPROXIMATE = "For a blend of tiles instead, give approximate=True and halo="


class NotTileable(ArgumentError):
    @classmethod
    def of(cls, what: str, reason: str, line: str = "", hint: str = "") -> "NotTileable":
        rest = f" ({line})" * bool(line) + f". {hint}" * bool(hint)
        return cls(f"the model cannot be tiled, because of {what}: {reason}{rest}")


class Step(NamedTuple):
    """One result of one function."""

    label: str
    line: str
    shape: Shape
    tracks: Tracks
    constants: object = None  # what else decides its values
    bound: int = 0  # a place that a slice names, beyond the probe


class Result(NamedTuple):
    shape: Shape
    dtype: Dtype
    tracks: Tracks

    def resized(self, more_input: Sequence[int]) -> "Result":
        tracks = {axis: t.resized(more_input[t.source]) for axis, t in self.tracks.items()}
        return Result(shape_with(self.shape, tracks), self.dtype, tracks)


class Trace(NamedTuple):
    probe: Shape
    results: list[Result]
    steps: list[Step]


def shape_with(shape: Shape, tracks: Tracks) -> Shape:
    return tuple(tracks[axis].size if axis in tracks else size for axis, size in enumerate(shape))


class _Call(NamedTuple):
    line: str
    varying: list[list[bool]]  # for each input and axis
    values: list[bytes | None]  # of the small inputs


class _Observer(chainer.FunctionHook):
    """Keeps the graph but none of its arrays."""

    name = __name__

    def __init__(self) -> None:
        self.calls: dict[Any, _Call] = {}

    def forward_postprocess(self, node: Any, inputs: Sequence[Any]) -> None:
        node._input_indexes_to_retain = node._output_indexes_to_retain = None
        chainer.config.enable_backprop = True  # even if the model has turned it off for a block
        if isinstance(node, MaxUnpoolingND):
            node.axes = getattr(source_of(node, self.calls), "axes", ())
        varying = [_varying_axes(array) for array in inputs]
        self.calls[node] = _Call(calling_line(), varying, [_values(array) for array in inputs])


def _values(array: Any) -> bytes | None:
    """Those of a number or a small array, without the repeats of a broadcast."""
    if isinstance(array, numbers.Number | np.generic):
        return np.array(array).tobytes()
    if not isinstance(array, chainer.get_array_types()):
        return None
    distinct = array[(*(slice(None if varies else 1) for varies in _varying_axes(array)), ...)]
    return chainer.backends.cuda.to_cpu(distinct).tobytes() if distinct.size <= 4096 else None


def _varying_axes(array: Any) -> list[bool]:
    pairs = zip(getattr(array, "shape", ()), getattr(array, "strides", ()), strict=False)
    return [size > 1 and stride != 0 for size, stride in pairs]


def trace(runner: Runner, probe: Array, axes: Sequence[int], is_trusting: bool) -> Trace:
    """Without axes, the steps have only their shapes."""
    with _Observer() as observer, np.errstate(all="ignore"):
        x, *results = runner(probe, graph=True)
    known = {x.node: {axis: Track(axis, probe.shape[axis]) for axis in axes}}
    steps, needed = [], _ancestors(results)
    for node, call in observer.calls.items():  # in the order of their calls
        if node in needed and any(each in known for each in node.inputs):
            for output in filter(None, (each() for each in node.outputs)):
                step = Step(node.label, call.line, output.shape, {})
                steps.append(_through(node, known, call, step, is_trusting) if axes else step)
                known[output] = steps[-1].tracks
    for y in results:
        if y.node not in known:
            if axes and not is_trusting:
                reason = "no function leads from the input to the result"
                raise NotTileable.of("its graph", reason, hint=HALO)
            known[y.node] = rules.guess(known[x.node], probe.shape, y.shape) if axes else {}
        steps.append(Step("its result", "", y.shape, known[y.node]))
    return Trace(probe.shape, [Result(y.shape, y.dtype, known[y.node]) for y in results], steps)


def _ancestors(variables: Sequence[chainer.Variable]) -> set[Any]:
    found, waiting = set(), [variable.node for variable in variables]
    while waiting:
        node = waiting.pop().creator_node
        if node is not None and node not in found:
            found.add(node)
            waiting += node.inputs
    return found


def _through(node: Any, known: dict[Any, Tracks], call: _Call, step: Step, trusts: bool) -> Step:
    function = node.function if isinstance(node, chainer.FunctionAdapter) else node
    sources = [each for each in node.inputs if each in known]
    try:
        try:
            found = [
                rules.follow(function, known[each], each.shape, step.shape) for each in sources
            ]
            _check_others(function, known, call.varying, found[0], len(step.shape))
        except Unknown:
            if not trusts:
                raise
            return step._replace(
                tracks=rules.guess(known[sources[0]], sources[0].shape, step.shape)
            )
        tracks = _joined(found)
    except (NotLocal, Unknown) as reason:
        hint = HALO if isinstance(reason, Unknown) else APPROXIMATE
        raise NotTileable.of(node.label, str(reason), step.line, hint) from None
    pairs = zip(node.inputs, call.values, strict=True)
    constants = [values for each, values in pairs if each not in known]
    constants += [_values(each) for each in rules.options_of(function)]
    bound = rules.bound_of(function, known[sources[0]], sources[0].shape)
    return step._replace(tracks=tracks, constants=constants, bound=bound)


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
