"""What each of Chainer's functions does to the tiled axes.

A rule takes a call, with the tracks of its input, and gives those of a result of some shape.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from chainer_deconv.core.integers import Shape
from chainer_deconv.graph.pooling import MaxPoolingWithSwitchesND, MaxUnpoolingND, windows_of
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.tiling.tracks import Track

Tracks = dict[int, Track]  # by axis of the array
_Window = tuple[int, int, int]  # span, stride and pad


class NotLocal(Exception):
    """No overlap would make the tiles agree with the whole."""


class Unknown(Exception):
    """The user may know what overlap it needs."""


def follow(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    if layer := layer_of(function):
        axes = zip(layer.geometry(function.inputs).axes, layer.options.stride, strict=True)
        windows = [(axis.span, stride, axis.pad) for axis, stride in axes]
        _require_untiled([1], tracks, before)
        return _windowed(tracks, after, windows, layer.which is Pass.DECONVOLUTION)
    if isinstance(function, MaxPoolingWithSwitchesND | MaxUnpoolingND) and function.axes:
        windows = [(axis.span, axis.stride, axis.pad) for axis in function.axes]
        return _windowed(tracks, after, windows, isinstance(function, MaxUnpoolingND))
    kind = type(function)
    package, _, module = kind.__module__.removeprefix("chainer.functions.").partition(".")
    rule = _RULES.get(kind.__name__) or (
        _same if module in _PIXEL_BY_PIXEL.get(package, "").split() else None
    )
    if rule is None or not kind.__module__.startswith("chainer.functions."):
        raise Unknown("there is no rule for it")
    return rule(function, tracks, before, after)


def options_of(function: Any) -> list[Any]:
    """The settings that its rule does not look at, such as the number that it multiplies by."""
    names = "value slope alpha beta cap x_min x_max eps k"
    keywords = getattr(function, "keywords", {})  # of a padding
    return [getattr(function, name, None) for name in names.split()] + list(keywords.values())


def bound_of(function: Any, tracks: Tracks, before: Shape) -> int:
    """The furthest end of a slice that lies outside the array, in input pixels."""
    slices = [each for each in getattr(function, "slices", ()) if isinstance(each, slice)]
    end = max((abs(end or 0) for each in slices for end in (each.start, each.stop)), default=0)
    return int(end * min(track.step for track in tracks.values())) * (end > max(before))


def guess(tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    """For a function without a rule: sizes change by the nearest whole factor."""
    if len(before) != len(after):
        return _reshaped(None, tracks, before, after)
    return {
        axis: track.spread(after[axis], 1, round(after[axis] / track.size))
        if after[axis] >= track.size
        else track.gathered(after[axis], 1, round(track.size / after[axis]), 0)
        for axis, track in tracks.items()
    }


def _same(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    extra = len(after) - len(before)  # Broadcasting adds axes in front.
    if any(after[axis + extra] != track.size for axis, track in tracks.items()):
        raise NotLocal("it spreads one pixel over a whole axis, as after global pooling")
    return {axis + extra: track for axis, track in tracks.items()}


def _along_axes(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    """Softmax, a sum, a concatenation: anything that works only along its `axis`."""
    axes = range(len(before)) if function.axis is None else np.atleast_1d(function.axis).tolist()
    _require_untiled(axes, tracks, before)
    gone = [axis % len(before) for axis in axes] if len(after) < len(before) else []
    return {axis - sum(each < axis for each in gone): track for axis, track in tracks.items()}


def _stacked(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    return {axis + (axis >= function.axis % len(after)): track for axis, track in tracks.items()}


def _global(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    raise NotLocal("each of its results depends on the whole input")


def _linear(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    _require_untiled([1], tracks, before)
    return tracks


def _pooled(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    windows = [(axis.kernel, axis.stride, axis.pad) for axis in windows_of(function)]
    return _windowed(tracks, after, windows, type(function).__name__.startswith("U"))


def _shuffled(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    _require_untiled([1], tracks, before)
    return _windowed(tracks, after, [(function.r, function.r, 0)] * 2, after[2] > before[2])


def _resized(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    blends, found = function.mode == "bilinear", {}
    for axis, track in tracks.items():
        factor, rest = divmod(max(after[axis], track.size), min(after[axis], track.size))
        if rest or (blends and function.align_corners and factor > 1):
            raise NotLocal(
                "where it samples depends on the input's size; it needs a whole factor, and "
                "align_corners=False or mode='nearest'"
            )
        if after[axis] > track.size:
            found[axis] = track.spread(
                after[axis], (1 + 2 * blends) * factor, factor, blends * factor
            )
        else:
            found[axis] = track.gathered(after[axis], factor, factor, 0)
    return found


def _repeated(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    if function.axis is None or len(function.repeats) > 1:
        return _along_axes(function, tracks, before, after)
    factors = {axis: after[axis] // before[axis] for axis in tracks}
    return {a: track.spread(after[a], factors[a], factors[a]) for a, track in tracks.items()}


def _padded(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    widths, found = np.broadcast_to(function.pad_bw, (len(before), 2)).tolist(), {}
    for axis, track in tracks.items():
        start, end = widths[axis]
        if start + end and function.mode not in ("constant", "edge", "reflect", "symmetric"):
            raise NotLocal(f"mode={function.mode!r} looks at the whole input")
        if function.mode != "constant" and start + end:
            track = track.mirrored(start, end)
        found[axis] = track.gathered(after[axis], 1, 1, start)
    return found


def _indexed(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    unnamed = len(before) - sum(each is not None and each is not ... for each in function.slices)
    found, axis, new_axis = {}, 0, 0
    for entry in (*function.slices, ...):
        for index in [slice(None)] * unnamed if entry is ... else [entry]:
            if not (index is None or isinstance(index, slice | int | np.integer)):
                raise Unknown("it indexes with an array")
            if index is not None and axis in tracks:
                if not isinstance(index, slice) or (index.step or 1) < 0:
                    raise NotLocal("it picks from a tiled axis, or reverses one")
                start, _, step = index.indices(before[axis])
                found[new_axis] = tracks[axis].gathered(after[new_axis], 1, step, -start)
            axis += index is not None
            new_axis += index is None or isinstance(index, slice)
        unnamed *= entry is not ...
    return found


def _permuted(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    # Each axis of the stand-in has its own number for a size.
    (result,) = function.forward((np.broadcast_to(np.float32(0), range(len(before))),))
    return {result.shape.index(axis): track for axis, track in tracks.items()}


def _reshaped(function: Any, tracks: Tracks, before: Shape, after: Shape) -> Tracks:
    """An axis may take in, or split off, the axes that follow it, as in a pixel shuffle."""
    found = {}
    for axis, track in tracks.items():
        outer = math.prod(before[:axis])
        starts = [each for each in range(len(after)) if math.prod(after[:each]) == outer]
        new = next((each for each in starts if each not in found and after[each] > 1), None)
        if new is None or max(after[new], track.size) % min(after[new], track.size):
            raise NotLocal("it flattens or drops a tiled axis, as after global pooling")
        size = after[new]
        if size >= track.size:
            found[new] = track.spread(size, size // track.size, size // track.size)
        else:
            found[new] = track.gathered(size, track.size // size, track.size // size, 0)
    return found


def _windowed(tracks: Tracks, after: Shape, windows: Sequence[_Window], upward: bool) -> Tracks:
    method = Track.spread if upward else Track.gathered
    return {
        axis: method(track, after[axis], *windows[axis - 2]) if axis >= 2 else track
        for axis, track in tracks.items()
    }


def _require_untiled(axes: Iterable[int], tracks: Tracks, shape: Shape) -> None:
    if any(axis % len(shape) in tracks for axis in axes):
        raise NotLocal("it works along a whole tiled axis, as global pooling does")


# Modules of chainer.functions whose functions all work pixel by pixel, unless a rule names them.
_PIXEL_BY_PIXEL = {
    "activation": "clipped_relu elu hard_sigmoid leaky_relu prelu relu rrelu sigmoid softplus "
    "swish tanh",
    "array": "broadcast cast copy",
    "math": "arctanh basic_math clip erf erfc exponential exponential_m1 fmod hyperbolic identity "
    "linear_interpolate logarithm_1p maximum minimum ndtr sqrt square trigonometric",
}

_Rule = Callable[[Any, Tracks, Shape, Shape], Tracks]
_NAMES: dict[_Rule, str] = {
    _same: "FixedBatchNormalization LocalResponseNormalization Where",
    _along_axes: "ArgMax ArgMin CReLU Concat Cumsum Flip LogSoftmax LogSumExp Max Mean Min "
    "NormalizeL2 Prod Separate Softmax SplitAxis Sum",
    _stacked: "ExpandDims Stack",
    _global: "BatchNormalization FFT GroupNormalization LayerNormalization",
    _linear: "LinearFunction",
    _pooled: "AveragePooling2D AveragePoolingND MaxPoolingND Unpooling2D UnpoolingND Upsampling2D",
    _shuffled: "Depth2Space Space2Depth",
    _resized: "ResizeImages",
    _repeated: "Repeat",
    _padded: "Pad",
    _indexed: "GetItem",
    _permuted: "Moveaxis Rollaxis Swapaxes Transpose",
    _reshaped: "Reshape Squeeze",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
