"""Run an operator on arrays that have been checked. On slots, add its launches to the draft."""

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import Refusal, log
from chainer_deconv.devices import drafts
from chainer_deconv.engine.operator import Arrays, Operator, Problem, Scalars
from chainer_deconv.engine.selection import Selection, selection_for


def run(
    operator: Operator,
    problem: Problem,
    inputs: Arrays,
    scalars: Scalars = (),
    outputs: Arrays | None = None,
) -> Arrays:
    """The outputs: new packed arrays, unless they are given. An empty input makes them zeros."""
    device = problem.device
    with device.current():
        if outputs is None:
            outputs = [device.empty(shape, dtype, inputs[0]) for shape, dtype in problem.outputs]
        if 0 not in [array.size for array in (*inputs, *outputs) if array is not None]:
            fill(selection_for(operator, problem), inputs, outputs, scalars)
        else:
            for output in (each for each in outputs if each.size):
                drafts.call(_clear, output)
    return outputs


def fill(selection: Selection, inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    if (choice := selection.choice) is None:
        raise selection.refusal()
    if not (draft := drafts.current()):
        _try_in_turn(selection, inputs, outputs, scalars)
    elif choice.takes_slots:
        choice.routine(inputs, outputs, scalars)
        if not draft.device.is_host:
            draft.owned.append(choice.routine)
    else:
        drafts.call(_try_in_turn, selection, inputs, outputs, scalars)


def _clear(array: Array) -> None:
    array.fill(0)


def _try_in_turn(selection: Selection, inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    choice, failed = selection.choice, list[tuple[str, str]]()
    while choice:
        if (in_use := selection.problem.device.in_use) is not None:
            in_use.append(choice.routine)
        try:
            return choice.routine(inputs, outputs, scalars)
        except (MemoryError, Refusal) as error:
            backend, name, *_ = failure = choice
            selection.obstacles[backend] = f"{name} failed in an earlier call: {error}"
            failed.append((backend, name))
            if (choice := selection.best(failed)) is None:
                raise
            log.info(
                "%s runs on %s, since %s failed: %s",
                selection.problem.title,
                choice.name,
                name,
                error,
            )
            # Memory may be free again by the next call. Any other fault would only recur.
            if isinstance(error, Refusal):
                selection.unfit.add((backend, name))
                if selection.choice is failure:
                    selection.choice = choice
