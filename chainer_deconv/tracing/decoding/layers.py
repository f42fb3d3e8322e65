"""Decode functions that slide a window."""

from fractions import Fraction
from typing import Any

import numpy as np

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.graph.pooling import steps_of, takes_short_cut
from chainer_deconv.graph.recognition import layer_of
from chainer_deconv.operations.elements import Reduction
from chainer_deconv.operations.layers import Convolution, Pooling, Resize, Slide
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.tracing.decoding.moves import indexed
from chainer_deconv.tracing.decoding.table import Outputs, Writer, decodes
from chainer_deconv.tracing.trace import Value


@decodes("Convolution2DFunction ConvolutionND Deconvolution2DFunction DeconvolutionND PassNode")
def _convolution(t: Writer, node: Any, *inputs: Value) -> Outputs:
    try:
        if (layer := layer_of(node)) is None:
            return None
        geometry, is_upward = layer.geometry(inputs), layer.which is Pass.DECONVOLUTION
    except ArgumentError:  # Either Chainer takes it, or it raises its own error.
        return None
    slides, options = [], layer.options
    for number, (axis, stride) in enumerate(zip(geometry.axes, options.stride, strict=True)):
        slide = Slide(axis.kernel, stride, axis.dilate, axis.pad, 0)
        if is_upward:
            slide = slide.fitted(axis.coarse, axis.fine, True)
        elif options.pad is None:
            slide = slide._replace(after=slide.span - 1 - axis.pad)
        else:
            slide = slide._replace(after=options.pad[number][1] + layer.cover_all * (stride - 1))
        slides.append(slide)
    return t.add(Convolution(tuple(slides), is_upward, options.groups), *inputs)


@decodes("LinearFunction")
def _linear(t: Writer, node: Any, *inputs: Value) -> Outputs:
    return t.add(Convolution((), False), *inputs)


def _slides(node: Any) -> list[Slide] | None:
    extra = node.cover_all and not type(node).__name__.startswith("Average")
    slides = [
        Slide(int(k), int(s), 1, int(p), int(p + extra * (s - 1))) for k, s, p in steps_of(node)
    ]
    return slides if all(each.kernel > each.before >= 0 < each.stride for each in slides) else None


@decodes("AveragePooling2D AveragePoolingND MaxPoolingND")
def _pooling(t: Writer, node: Any, x: Value) -> Outputs:
    if not (slides := _slides(node)):
        return None
    is_max = type(node).__name__ == "MaxPoolingND"
    weight = (
        "number" if is_max else "inner mean" if getattr(node, "pad_value", 0) is None else "mean"
    )
    pooling = Pooling(tuple(slides), False, weight, t.device if is_max else None)
    if min(pooling.sizes(x)) < 1:
        return None
    is_global = all(
        (s.kernel, s.before, s.size(n, False)) == (n, 0, 1)
        for s, n in zip(slides, x.shape[2:], strict=True)
    )
    if is_global and not node.return_indices:
        return t.add(
            Reduction("max" if is_max else "mean", tuple(range(2, len(x.shape))), x.dtype), x
        )
    y, *taps = t.add_all(pooling, x)
    node.indexes = t.placeholder(taps[0]) if taps else None
    return y


@decodes("Unpooling2D UnpoolingND Upsampling2D")
def _unpooling(t: Writer, node: Any, x: Value) -> Outputs:
    if not (slides := _slides(node)):
        return None
    given = (node.outs or [None] * len(slides)) if hasattr(node, "outs") else (node.outh, node.outw)
    for number, (slide, size, outsize) in enumerate(zip(slides, x.shape[2:], given, strict=True)):
        slides[number] = slide if outsize is None else slide.fitted(size, int(outsize), True)
    pooling = Pooling(tuple(slides), True, "one")
    if min(outsize := pooling.sizes(x)) < 1:
        return None
    if (
        type(node).__name__ == "Unpooling2D"
        and takes_short_cut(node, x.shape[2:], outsize)
        and (node.ph or node.pw)
    ):
        x = indexed(t, x, [..., *[slice(p // 2, -p // 2) for p in (node.ph, node.pw)]])  # type: ignore[assignment]
        pooling = Pooling(tuple([Slide(k, k, 1, 0, 0) for k in (node.kh, node.kw)]), True, "one")
    return t.add(pooling, x, *([t.value_of(node.indexes)] if hasattr(node, "indexes") else ()))


@decodes("MaxPoolingWithSwitchesND")
def _with_switches(t: Writer, node: Any, x: Value) -> Outputs:
    if node.layer is None:
        return None
    slides = [
        Slide(a.kernel, a.stride, 1, a.pad, 0).fitted(a.fine, a.coarse, False) for a in node.axes
    ]
    y, taps = t.add_all(Pooling(tuple(slides), False, "number", t.device), x)
    t.taps[t.value_of(node.switches)] = taps, slides, x.shape[2:]
    return y


@decodes("MaxUnpoolingND")
def _at_switches(t: Writer, node: Any, y: Value) -> Outputs:
    taps, slides, size = t.taps.get(t.value_of(node.switches), (None, (), None))
    if size != node.size:
        return None
    fitted = [
        slide.fitted(n, outsize, True)
        for slide, n, outsize in zip(slides, y.shape[2:], size, strict=True)
    ]
    return t.add(Pooling(tuple(fitted), True, "one"), y, taps)


@decodes("ResizeImages")
def _resize(t: Writer, node: Any, x: Value) -> Outputs:
    sizes = node.out_H, node.out_W
    if not all(isinstance(each, int | np.integer) and each > 0 for each in sizes):
        return None
    factors = tuple([Fraction(int(new), old) for new, old in zip(sizes, x.shape[2:], strict=True)])
    is_nearest = node.mode == "nearest"
    return t.add(Resize(factors, is_nearest, bool(node.align_corners) and not is_nearest), x)
