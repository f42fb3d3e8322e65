"""Offer a function of the C++ core as the one candidate for a task."""

from typing import Any

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars


def core_kernel(
    name: str, settings: Settings, cycles: float, *fixed: Any, size: int = 0
) -> list[Candidate]:
    """The function takes the `fixed` arguments, and then the inputs, outputs and scalars.

    `cycles` are those of one element: of `size`, or else of the array that is written.
    """
    level = native.level(settings.simd_level).name

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        try:
            native.launch(
                name,
                level,
                native.threads_for(cycles * (size or (*outputs, *inputs[::-1])[0].size)),
                *fixed,
                *inputs,
                *outputs,
                *scalars,
            )
        except ValueError as error:  # The fault lies with this call, not with the routine.
            raise ArgumentError(str(error)) from None

    return [Candidate(f"{name} on {level}", lambda: run, takes_slots=True)]
