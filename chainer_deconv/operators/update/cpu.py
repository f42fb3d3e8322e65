"""Call cpu.cpp, for one parameter after another."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cpu import native
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars, Task
from chainer_deconv.operators.update import PLACES, rules


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    update, level = native.core().update, native.level(settings.simd_level).name
    rule, arrays = rules().index(task.title), 2 + task.options[0]

    def run(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        for first, own in zip(range(0, len(inputs), PLACES), scalars[1], strict=True):
            threads = native.threads_for(inputs[first].size * arrays)  # A cycle for each array.
            update(level, threads, rule, *inputs[first : first + PLACES], scalars[0], own)

    return [Candidate(f"update on {level}", lambda: run)]
