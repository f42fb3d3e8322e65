"""Each pass takes a trace and gives a quicker one with the same results."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.integers import Shape
from chainer_deconv.devices import Device, device_of
from chainer_deconv.operations.base import copied
from chainer_deconv.operations.elements import Normalization, Pointwise, broadcast
from chainer_deconv.operations.layers import Convolution, Pooling, Slide
from chainer_deconv.operations.moves import Broadcast, Crop, Pad
from chainer_deconv.operators.convolution import Store
from chainer_deconv.tracing.trace import Step, Trace, Value

# Gives the result of a function of some constants, which it computes only once for the same arrays.
Memo = Callable[[object, tuple[Array, ...], Callable[[], Any]], Any]


def optimized(trace: Trace, memo: Memo) -> Trace:
    trace = fold_constants(skip_broadcasts(trace).pruned(), memo)
    trace = absorb_unpoolings(fold_scales(absorb_margins(trace), memo), memo)
    return keep_weights(fuse_activations(join_scales(trace, memo)).pruned(), memo)


def finished(trace: Trace, device: Device) -> Trace:
    """The last passes. No tile or chunk can be cut from what they give."""
    return rectify_norms(fuse_residuals(trace, device))


def skip_broadcasts(trace: Trace) -> Trace:
    """A pointwise operation broadcasts for itself, and its kernel then reads less."""
    sources, steps = dict[Value, Value](), []
    for step in trace.steps:
        if isinstance(step.operation, Broadcast):
            sources[step.outputs[0]] = step.inputs[0]
        elif isinstance(step.operation, Pointwise) and sources.keys() & step.inputs:
            inputs = tuple([sources.get(x, x) for x in step.inputs])
            step = (
                step._replace(inputs=inputs) if broadcast(inputs) == step.outputs[0].shape else step
            )
        steps.append(step)
    return trace.with_steps(steps)


def fold_constants(trace: Trace, memo: Memo) -> Trace:
    """What is random must be drawn anew, and a broadcast may be as large as the input."""
    known, steps = dict[Value, Value](), []
    for step in trace.steps:
        arrays, operation = tuple([known.get(x, x).array for x in step.inputs]), step.operation
        is_kept = isinstance(operation, Broadcast) or getattr(operation, "is_random", False)
        if is_kept or any(each is None for each in arrays):
            steps.append(step)
        else:
            found = memo(operation, arrays, lambda o=operation, a=arrays: [*map(copied, o.run(*a))])  # type: ignore[misc]
            known |= dict(zip(step.outputs, map(Value.of, found), strict=True))
    return trace.with_steps(steps, known)


def absorb_margins(trace: Trace) -> Trace:
    """A convolution takes in the zeros before it, and a deconvolution the crop after it."""

    def join(first: Step, second: Step) -> Step | None:
        pad, layer = first.operation, second.operation
        if isinstance(pad, Pad) and isinstance(layer, Convolution) and not layer.is_upward:
            margins, is_fit = pad.widths, pad.mode == "constant" and pad.value == 0
            step = second._replace(
                inputs=(*first.inputs, *second.inputs[1:]), fused=("pad", *second.fused)
            )
        elif isinstance(layer := first.operation, Convolution) and isinstance(
            crop := second.operation, Crop
        ):
            margins = tuple([each[:2] for each in crop.margins])
            is_fit = (
                layer.is_upward
                and all(each[2] == 1 for each in crop.margins)
                and 0 not in second.outputs[0].shape
            )
            step = _joined(first, second)
        else:
            return None
        if not is_fit or any(map(sum, margins[:2])):
            return None
        slides = [
            s._replace(before=s.before + a, after=s.after + b)
            for s, (a, b) in zip(layer.slides, margins[2:], strict=True)
        ]
        return step._replace(operation=dataclasses.replace(layer, slides=tuple(slides)))

    return _in_pairs(trace, join)


def fold_scales(trace: Trace, memo: Memo) -> Trace:
    """A scale and a shift by channel, such as batch normalisation, go into the layer before
    them."""

    def join(first: Step, second: Step) -> Step | None:
        layer, formula = first.operation, second.operation
        if not (
            isinstance(layer, Convolution)
            and isinstance(formula, Pointwise)
            and formula.formula in _AFFINE
        ):
            return None
        y, constants = first.outputs[0], (*first.inputs[1:], *second.inputs[1:])
        by_channel = (1, y.shape[1], *[1] * len(layer.slides))
        if layer.epilogue or any(each.array is None for each in constants) or y.dtype.itemsize < 4:
            return None
        if formula.dtype != y.dtype or any(
            np.broadcast_shapes(x.shape, by_channel) != by_channel for x in second.inputs[1:]
        ):
            return None
        arrays, count = tuple([each.array for each in constants]), len(first.inputs) - 1
        found = memo(
            (formula, layer.is_upward, layer.groups),
            arrays,
            lambda: _scaled(layer, formula, arrays[:count], arrays[count:]),
        )
        return found and _joined(first, second)._replace(
            inputs=(first.inputs[0], *map(Value.of, found))
        )

    return _in_pairs(trace, join)


def absorb_unpoolings(trace: Trace, memo: Memo) -> Trace:
    """Repeating pixels and then convolving is a deconvolution with fewer products. Without a
    kernel, the convolution goes first instead."""
    makers, steps = {step.outputs[0]: step for step in trace.steps}, []
    for step in trace.steps:
        layer, first = step.operation, makers.get(step.inputs[0])
        if not (
            first and isinstance(layer, Convolution) and _is_absorbed(first, layer, step.inputs[1])
        ):
            steps.append(step)
            continue
        assert isinstance(first.operation, Pooling)
        factors, (x,), (_, W, *b) = (
            tuple([s.stride for s in first.operation.slides]),
            first.inputs,
            step.inputs,
        )
        if all(each.kernel == 1 for each in layer.slides):
            small = Value((*step.outputs[0].shape[:2], *x.shape[2:]), x.dtype)
            steps += (
                step._replace(inputs=(x, W, *b), outputs=(small,)),
                first._replace(inputs=(small,), outputs=step.outputs),
            )
            continue
        spread = memo(("spread", factors), (W.array,), functools.partial(_spread, W.array, factors))
        slides = [
            Slide(s.kernel + n - 1, n, 1, s.kernel - 1 - s.before, s.kernel - 1 - s.after)
            for s, n in zip(layer.slides, factors, strict=True)
        ]
        joined = dataclasses.replace(layer, slides=tuple(slides), is_upward=True)
        steps.append(
            step
            if spread is None
            else step._replace(
                operation=joined, inputs=(x, Value.of(spread), *b), fused=("unpooling", *step.fused)
            )
        )
    return trace.with_steps(steps).pruned()


def _is_absorbed(first: Step, layer: Convolution, W: Value) -> bool:
    pooling = first.operation
    return (
        isinstance(pooling, Pooling)
        and pooling.is_upward
        and len(first.inputs) == 1
        and all(each == (each.stride, each.stride, 1, 0, 0) for each in pooling.slides)
        and not layer.is_upward
        and layer.groups == 1
        and all(
            s.stride == s.dilate == 1 and 0 <= s.after < s.kernel > s.before for s in layer.slides
        )
        and W.array is not None
        and W.dtype.itemsize >= 4
    )


def _spread(W: Array, factors: Shape) -> Array:
    """The deconvolution's filters, or None if they would overflow."""
    device = device_of(W)
    flipped = np.flip(device.to_host(W).swapaxes(0, 1), tuple(range(2, W.ndim)))
    found: Array = np.zeros((*flipped.shape[:2], *np.add(W.shape[2:], factors) - 1), W.dtype)
    with np.errstate(all="ignore"):
        for start in np.ndindex(factors):
            found[(..., *map(slice, start, np.add(start, W.shape[2:])))] += flipped
    return device.constant(found) if np.isfinite(found).all() else None


def join_scales(trace: Trace, memo: Memo) -> Trace:
    """Batch normalisation that no layer has taken in becomes one product and one sum."""

    def join(first: Step, second: Step) -> Step | None:
        names = [getattr(each.operation, "formula", "") for each in (first, second)]
        arrays = tuple([each.array for each in (*first.inputs[1:], *second.inputs[1:])])
        if names != ["subtract", "multiply_add"] or any(each is None for each in arrays):
            return None
        if first.inputs[0].shape != second.outputs[0].shape or arrays[1].itemsize < 4:
            return None
        mean, scale, shift = arrays

        def joined() -> Array:
            # A large mean would cost the results digits.
            offset = mean * scale
            return (shift - offset).astype(scale.dtype) if bool((abs(offset) < 16).all()) else None

        if (found := memo("shift", arrays, joined)) is None:
            return None
        return second._replace(inputs=(first.inputs[0], second.inputs[1], Value.of(found)))

    return _in_pairs(trace, join)


def fuse_activations(trace: Trace) -> Trace:
    """A layer's kernels apply any function of one element as they store, and a sum's a ReLU."""

    def join(first: Step, second: Step) -> Step | None:
        before, formula = first.operation, second.operation
        if not isinstance(formula, Pointwise) or second.inputs[1:]:
            return None
        if _takes_epilogue(first) and formula.dtype == first.outputs[0].dtype:
            return _with_epilogue(first, second)
        if (
            _is_relu(formula)
            and isinstance(before, Pointwise)
            and before.formula in ("add", "multiply_add")
        ):
            both = Pointwise(f"{before.formula}_rectified", before.dtype, formula.number)
            return first._replace(operation=both, outputs=second.outputs)
        return None

    return _in_pairs(trace, join)


def fuse_residuals(trace: Trace, device: Device) -> Trace:
    """They also apply a function of two, such as a residual sum or a gate."""
    readers, places = trace.readers(), dict[Value, int]()
    steps = list[Step | None](trace.steps)
    for number, step in enumerate(trace.steps):
        formula, y = step.operation, step.outputs[0]
        if _takes_epilogue(step) and readers[y] == 1:
            places[y] = number
        elif (
            isinstance(formula, Pointwise)
            and [(x.shape, x.dtype) for x in step.inputs] == [(y.shape, y.dtype)] * 2
        ):
            orders = (step.inputs, step.inputs[::-1])[: 1 + (formula.formula in _COMMUTING)]
            own, other = max(orders, key=lambda order: places.get(order[0], -1))
            if own in places:
                layer, steps[places[own]] = trace.steps[places[own]], None
                b = layer.inputs[2:] or [Value.of(device.constant(np.zeros(y.shape[1], y.dtype)))]
                inputs = *layer.inputs[:2], *b, other
                steps[number] = _with_epilogue(layer, step)._replace(inputs=inputs)
    return trace.with_steps(filter(None, steps))


def rectify_norms(trace: Trace) -> Trace:
    """A normalisation's kernels apply a ReLU."""

    def join(first: Step, second: Step) -> Step | None:
        norm, formula = first.operation, second.operation
        if not (
            isinstance(norm, Normalization)
            and norm.slope == 1
            and isinstance(formula, Pointwise)
            and _is_relu(formula)
        ):
            return None
        return _joined(first, second)._replace(
            operation=dataclasses.replace(norm, slope=formula.number)
        )

    return _in_pairs(trace, join)


def _is_relu(formula: Pointwise) -> bool:
    return formula.formula == "relu" or (formula.formula == "leaky_relu" and formula.number > 0)


def _takes_epilogue(step: Step) -> bool:
    return isinstance(step.operation, Convolution) and not step.operation.epilogue


def _with_epilogue(layer: Step, second: Step) -> Step:
    assert isinstance(layer.operation, Convolution) and isinstance(second.operation, Pointwise)
    operation = dataclasses.replace(layer.operation, epilogue=second.operation)
    return _joined(layer, second)._replace(operation=operation)


def keep_weights(trace: Trace, memo: Memo) -> Trace:
    """Kernels pack a constant W once, into a store that all sizes share."""

    def stored(step: Step) -> Step:
        if not isinstance(layer := step.operation, Convolution) or step.inputs[1].array is None:
            return step
        store = memo(("store", layer.groups), (step.inputs[1].array,), Store)
        return step._replace(operation=dataclasses.replace(layer, store=store))

    return trace.with_steps(map(stored, trace.steps))


def _in_pairs(trace: Trace, join: Callable[[Step, Step], Step | None]) -> Trace:
    """Join steps of which the second's first input is the first's output, and has no other
    reader."""
    readers, makers, steps = trace.readers(), dict[Value, int](), list[Step | None]()
    for step in trace.steps:
        place = makers.get(step.inputs[0]) if readers[step.inputs[0]] == 1 else None
        if place is not None and (joined := join(steps[place], step)):  # type: ignore[arg-type]
            steps[place], step = None, joined
        makers[step.outputs[0]] = len(steps)
        steps.append(step)
    return trace.with_steps(filter(None, steps))


def _joined(first: Step, second: Step) -> Step:
    same = second.origin.label == "FixedBatchNormalization"
    title = "batch norm" if same else second.operation.title
    return first._replace(outputs=second.outputs, fused=tuple(dict.fromkeys([*first.fused, title])))


_COMMUTING = "add", "add_rectified", "multiply"

# By formula: its scale and its shift, from its number and its other inputs.
_AFFINE: dict[str, Callable[..., tuple[Any, Any]]] = {
    "add": lambda p, b: (1, b),
    "add_scalar": lambda p: (1, p),
    "multiply": lambda p, b: (b, 0),
    "multiply_add": lambda p, b, c: (b, c),
    "multiply_scalar": lambda p: (p, 0),
    "subtract": lambda p, b: (1, -b),
}


def _scaled(
    layer: Convolution, formula: Pointwise, weights: tuple[Array, ...], others: tuple[Array, ...]
) -> tuple[Array, Array] | None:
    """The new W and b, or None if they would overflow."""
    device, W = device_of(weights[0]), weights[0]
    channels = W.shape[1] * layer.groups if layer.is_upward else len(W)
    columns = [
        np.broadcast_to(device.to_host(each).astype("d").ravel(), channels)
        for each in (*others, *weights[1:])
    ]
    scale, shift = _AFFINE[formula.formula](formula.number, *columns[: len(others)])
    try:
        with np.errstate(all="raise", under="ignore"):
            total = (columns[-1] if weights[1:] else 0) * scale + shift
            b, scale = (np.broadcast_to(n, channels).astype(formula.dtype) for n in (total, scale))
            if not np.isfinite([b, scale]).all():
                return None
            if np.any(scale != 1):
                factors = scale.reshape(
                    (layer.groups, 1, -1, 1) if layer.is_upward else (-1, 1, 1, 1)
                )
                host = device.to_host(W).reshape(len(factors), -1, W.shape[1], W[0, 0].size)
                W = device.constant(
                    np.multiply(host, factors, dtype=formula.dtype).reshape(W.shape)
                )
    except FloatingPointError:
        return None
    return W, device.constant(b)
