"""The steps that every layer takes, from src/. Without the core, Chainer takes its own.

apply(node, inputs): ``FunctionNode.apply``, or else NotImplemented.
compute(rule, node, arrays, wanted): a pass's results, or the reason why Chainer must run it.
variable(array, requires_grad): ``Variable(array)``, sooner.
step_back(node, table): the inputs that got a gradient, or None if that takes Chainer's steps.
"""

import types
from typing import Any

import chainer
from chainer.variable import VariableNode

from chainer_deconv.core import settings
from chainer_deconv.engine.plans import core
from chainer_deconv.graph import rules
from chainer_deconv.graph.guards import Guard, own_fault

# What `apply` and the backward walk pass over, whatever the layer.
GUARD = Guard(
    chainer.FunctionNode,
    chainer.Variable,
    VariableNode,
    names=[
        "apply",
        "backward_accumulate",
        "check_layout_forward",
        "_check_data_type_forward",
        "forward",
        "get_retained_inputs",
        "get_retained_outputs",
        "__init__",
        "_init_impl",
        "creator_node",
        "retain_data",
        "get_variable",
        "_set_grad_var_without_check",
        "_set_grad_var_if_available",
    ],
)


def is_watched(configuration: dict[str, Any] | None = None) -> bool:
    """Whether anything must see each of Chainer's steps."""
    configuration = configuration or settings.of_chainer()
    is_configured = configuration["debug"] or configuration["schedule_func"]
    return bool(is_configured or chainer.get_function_hooks() or GUARD())


def _compute(rule: rules.Rule, node: Any, arrays: Any, wanted: rules.Wanted) -> Any:
    return own_fault(node) or rule.guard() or rules.run(rule, node, arrays, wanted)


steps: Any = core or types.SimpleNamespace(
    apply=lambda node, inputs: NotImplemented,
    compute=_compute,
    variable=lambda array, requires_grad: chainer.Variable(array, requires_grad=requires_grad),
    step_back=lambda node, table: None,
)
if core:
    core.bind_graph(
        types.SimpleNamespace(
            FunctionNode=chainer.FunctionNode,
            Variable=chainer.Variable,
            VariableNode=VariableNode,
            thread_state=chainer._thread_local,
            guard=GUARD,
            table=rules.TABLE,
            plan=rules.plan,
            run=rules.run,
        )
    )
