"""Say what runs each step of a program."""

from chainer_deconv.devices import Device
from chainer_deconv.engine import plans
from chainer_deconv.engine.selection import selection_for
from chainer_deconv.freezing.program import Program
from chainer_deconv.operations.layers import Convolution
from chainer_deconv.operators import convolution
from chainer_deconv.tracing.foreign import Foreign
from chainer_deconv.tracing.trace import Step


def table(program: Program) -> str:
    return program.trace.table([_note(step, program.device) for step in program.trace.steps])


def _note(step: Step, device: Device) -> str:
    operation = step.operation
    if isinstance(operation, Foreign):
        return f"Chainer, since {operation.reason}"
    if isinstance(operation, Convolution):
        (x, W, *_), formula = step.inputs, getattr(operation.epilogue, "formula", "copy")
        problem = convolution.problem_of(
            *operation.task(x, W), x.dtype, step.inputs, device, formula, operation.store
        )
        with device.current():
            selection = selection_for(convolution.OPERATOR, problem)
        return ", ".join(selection.choice[:2]) if selection.choice else str(selection.refusal())
    if operation.is_view:
        return "a view"
    has_kernels = not device.is_host or (plans.core and device.settings().backend != "numpy")
    return (
        device.backends[0]
        if has_kernels and step.inputs[0].dtype.char in "efd"
        else "the array library"
    )
