"""Launch kernel.cu."""

import functools
import math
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
    (length, inner), *outer = axes = axes or [(1, [0] * len(views))]
    width = packets.width(max(item for *_, item, _ in views))
    is_wide = inner[0] == 1 and not (outer and length % width)
    for j, (*_, item, address) in enumerate(views):
        is_aligned = not (address % (width * item) or any(s[j] % width for _, s in outer))
        is_wide &= inner[j] == 0 or (inner[j] == 1 and is_aligned)
    count, padded = math.prod(shape), axes + [(1, [])] * (AXES - len(axes))
    strides = [step for _, steps in padded for step in [*steps, 0, 0, 0, 0][:4]]
    is_small = sum(size * max(map(abs, [1, *steps])) for size, steps in axes) + count < 2**31
    sizes = [size for size, _ in padded]
    magics, shifts = zip(*[reciprocal(size) for size in sizes], strict=True)
    numbers = count, len(axes), int(is_wide), int(is_small), *sizes, *magics, *shifts, *strides
    return packets.blocks(count // width if is_wide else count), by_value(numbers, "i8")
