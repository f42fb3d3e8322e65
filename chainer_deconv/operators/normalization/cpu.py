"""Call cpu.cpp."""

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import drafts
from chainer_deconv.engine.core_kernels import core_kernel
from chainer_deconv.engine.operator import Arrays, Candidate, Scalars, Task
from chainer_deconv.operators import pointwise

_CYCLES_PER_ELEMENT, _CYCLES_PER_ROW = 2, 100


def candidates(task: Task, settings: Settings) -> list[Candidate]:
    (shape, _, options), maps = task.options, 2 if task.title == "normalization_gradients" else 1
    cycles = _CYCLES_PER_ELEMENT + _CYCLES_PER_ROW / shape[2]
    (candidate,) = core_kernel(task.title, settings, cycles, *options)
    on_maps = candidate.build()

    def kernel(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        inputs = *[each.reshape(shape) for each in inputs[:maps]], *inputs[maps:]
        on_maps(inputs, (outputs[0].reshape(shape), *outputs[1:]), scalars)

    def normalize(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        kernel(inputs[:3], outputs, scalars[::2])
        if inputs[3] is not None:
            drafts.call(
                _average, inputs[3:], outputs[1:3], task.size // outputs[1].size, scalars[1]
            )

    def normalize_by(inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
        inv_std = pointwise.run("inverse_deviation", inputs[4], scalar=scalars[0])
        kernel((*inputs[:4], inv_std), outputs, ())

    routine = {"normalize": normalize, "normalize_by": normalize_by}.get(task.title, kernel)
    return [candidate._replace(build=lambda: routine)]


def _average(averages: Arrays, statistics: Arrays, count: int, decay: float) -> None:
    unbiased = count / max(count - 1, 1) * statistics[1]
    for average, new in zip(averages, (statistics[0], unbiased), strict=True):
        average *= decay
        average += (1 - decay) * new
