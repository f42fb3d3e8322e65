"""Run an operator on arrays that have been checked."""

from collections.abc import Callable

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import Refusal
from chainer_deconv.engine.operator import Arrays, Operator, Problem, Scalars
from chainer_deconv.engine.selection import Selection, select

Prepared = Callable[[Arrays, Scalars], list[Array]]


def run(operator: Operator, problem: Problem, inputs: Arrays, scalars: Scalars = ()) -> list[Array]:
    """The outputs, as new packed arrays. If an input is empty, they are zeros."""
    device = problem.device
    with device.current():
        outputs = [device.empty(shape, dtype, inputs[0]) for shape, dtype in problem.outputs]
        if 0 not in [array.size for array in (*inputs, *outputs) if array is not None]:
            fill(select(operator, problem, device.settings()), inputs, outputs, scalars)
        else:
            for output in (each for each in outputs if each.size):
                output.fill(0)
    return outputs


def prepare(operator: Operator, problem: Problem) -> Prepared:
    """`run`, for many calls under the present settings. The device must be current at each, and
    no array may be empty."""
    empty, specs = problem.device.empty, problem.outputs
    settings, selection = problem.device.settings(), None

    def call(inputs: Arrays, scalars: Scalars) -> list[Array]:
        nonlocal selection
        outputs = [empty(shape, dtype) for shape, dtype in specs]
        # Only now, so that nothing is planned for a result that cannot exist.
        selection = selection or select(operator, problem, settings)
        fill(selection, inputs, outputs, scalars)
        return outputs

    return call


def fill(selection: Selection, inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    if (choice := selection.choice) is None:
        raise selection.refusal()
    failed: list[tuple[str, str]] = []
    while True:
        # What stands in for want of memory must not get onto a tape.
        selection.problem.device.note_plan(choice.plan, choice.only_launches and not failed)
        try:
            return choice.plan(inputs, outputs, scalars)
        except (MemoryError, Refusal) as error:
            backend, name, *_ = failure = choice
            selection.obstacles[backend] = f"{name} failed in an earlier call: {error}"
            failed.append((backend, name))
            if (choice := selection.best(failed)) is None:
                raise
            # Memory may be free again by the next call. Any other fault would only recur.
            if isinstance(error, Refusal):
                selection.unfit.add((backend, name))
                if selection.choice is failure:
                    selection.choice = choice
