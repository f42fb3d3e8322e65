"""Launch kernel.cu."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

from chainer_deconv.core.dtypes import Dtype, sum_dtype
from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape, reciprocal
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda import packets
from chainer_deconv.devices.cuda.device import Gpu, by_value
from chainer_deconv.devices.slots import ALIGNMENT
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.pointwise import Problem, formulas

AXES = 6  # after those that are contiguous in every array have been merged
PACKET, ONE_ELEMENT, SCATTERED = range(3)

View = tuple[Shape, Shape, int, int]  # shape, strides, item bytes and address % ALIGNMENT


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    dtypes = problem.dtype, *[dtype for _, dtype in problem.inputs]
    device = cast(Gpu, problem.device)
    build = functools.partial(routine, device, problem.title, dtypes)
    return [Candidate("packets", build, takes_slots=True)]


def routine(device: Gpu, formula: str, dtypes: Sequence[Dtype]) -> Routine:
    """The dtypes are those of the result, which may have any strides, and of the inputs."""
    widest, count = max(dtypes, key=lambda dtype: dtype.itemsize), len(dtypes)
    names, sizes = ("RESULT", "A", "B", "C"), [dtype.itemsize for dtype in dtypes] * 2
    source = packets.source(
        "operators/pointwise/kernel.cu",
        widest.itemsize,
        CHOSEN=formulas().index(formula),
        INPUTS=count - 1,
        AXES=AXES,
        **{f"{name}_BYTES": size for name, size in zip(names, sizes, strict=False)},
    )
    kernel, absent = device.kernel(source, "apply"), [device.null] * (4 - count)
    scalar_dtype = sum_dtype(widest)

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        arrays = (*outputs, *inputs)[:count]
        blocks, layout = _layout(
            *[(a.shape, a.strides, a.itemsize, a.data.ptr % ALIGNMENT) for a in arrays]
        )
        pointers, scalar = [each.data for each in arrays], by_value(scalars[0], scalar_dtype)
        kernel(blocks, packets.THREADS, (*pointers, *absent, layout, scalar))

    return run


@functools.lru_cache(maxsize=4096)
def _layout(*views: View) -> tuple[int, Any]:
    """The number of blocks, and the kernel's Layout."""
    shape, axes = views[0][0], list[tuple[int, list[int]]]()
    # Neighbouring threads write neighbouring elements.
    for axis in sorted(range(-1, -len(shape) - 1, -1), key=lambda each: abs(views[0][1][each])):
        steps = [
            strides[axis] // item if len(own) >= -axis and own[axis] > 1 else 0
            for own, strides, item, _ in views
        ]
        if axes and steps == [axes[-1][0] * step for step in axes[-1][1]]:
            axes[-1] = axes[-1][0] * shape[axis], axes[-1][1]
        elif shape[axis] > 1:
            axes.append((shape[axis], steps))
    if len(axes) > AXES:
        raise ArgumentError(f"its arrays are strided along more than {AXES} axes")
    axes, width = axes or [(1, [0] * len(views))], packets.width(max(view[2] for view in views))
    scatters = [
        _scatter(tuple([(size, steps[j]) for size, steps in axes]), width, address // item)
        for j, (*_, item, address) in enumerate(views)
    ]
    sizes, (own, *kinds) = [size for size, _ in axes], [kind for kind, *_ in scatters]
    is_wide = own == PACKET and (SCATTERED not in kinds or len(kinds) == 1)
    is_wide &= len(axes) == 1 or _holds_packets(sizes, width)
    count, strides = math.prod(shape), [step for _, steps in axes for step in [*steps, 0, 0][:4]]
    strides += [0] * (4 * AXES - len(strides))
    is_small = sum(size * max(map(abs, [1, *steps])) for size, steps in axes) + count < 2**31
    sizes += [1] * (AXES - len(axes))
    magics, shifts = zip(*[reciprocal(size) for size in sizes], strict=True)
    numbers = count, len(axes), int(is_wide), int(is_small), *sizes, *magics, *shifts, *strides
    argument = by_value(sum(scatters[1:], numbers), "i8")
    return packets.blocks(count // width if is_wide else count), argument


def _holds_packets(sizes: Sequence[int], width: int) -> bool:
    """Whether every packet takes the same part of the axes, of which the innermost comes first."""
    inner = itertools.accumulate(sizes[:-1], operator.mul)
    return all(size % width == 0 or width % size == 0 for size in inner)


@functools.lru_cache(maxsize=16)
def _scatter(axes: Sequence[tuple[int, int]], width: int, start: int) -> tuple[int, ...]:
    """An array's Scatter. The axes are sizes with their strides."""
    places, is_aligned = [0], start % width == 0
    for size, step in axes:
        within = min(size, width // len(places))
        if within > 1:
            places = [place + i * step for i in range(within) for place in places]
        is_aligned &= within == size or within * step % width == 0
    is_packet = is_aligned and places == [*range(width)]
    kind = PACKET if is_packet else SCATTERED if any(places) else ONE_ELEMENT
    return kind, *(places + [0] * width)[:width]
