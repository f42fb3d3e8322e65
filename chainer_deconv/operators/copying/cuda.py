"""Launch the pointwise kernel, with the target as its result."""

from typing import cast

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.engine.operator import Candidate, Routine, Task
from chainer_deconv.operators.pointwise import cuda as pointwise


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    def build() -> Routine:
        routine = pointwise.routine(cast(Gpu, task.device), "copy", task.options)
        return lambda inputs, outputs, scalars: routine(inputs[:1], inputs[1:], (0.0,))

    return [Candidate("packets", build, takes_slots=True)]
