"""The steps that every layer takes, from src/. If they were not compiled, Chainer takes its own.

apply(node, inputs): ``FunctionNode.apply`` for Chainer's own nodes, or else NotImplemented.
compute(node, arrays): the arrays that this would give, or else None.
join(node, inputs, arrays): wrap a node's results, and record it if a graph is being built.
variable(array, requires_grad): ``Variable(array)``, sooner.
step_back(node, table): the inputs that got a gradient, or None if the node has no runner.
forget(): drop all plans.
"""

import importlib
import types
from typing import Any

import chainer
import numpy as np
from chainer.backends import cuda

from chainer_deconv.core import settings
from chainer_deconv.devices.cuda import tapes
from chainer_deconv.graph import calls

try:
    steps: Any = importlib.import_module(f"{__package__}._steps")
except ImportError:
    steps = None
else:
    steps.bind(
        types.SimpleNamespace(
            FunctionNode=chainer.FunctionNode,
            Variable=chainer.Variable,
            VariableNode=chainer.variable.VariableNode,
            host_array=np.ndarray,
            gpu_array=cuda.ndarray,
            current_gpu=cuda.available and cuda.cupy.cuda.runtime.getDevice,
            global_configuration=vars(chainer.global_config),
            local_configuration=chainer.config._local,
            thread_state=chainer._thread_local,
            configured=(*settings.CONFIGURED, "debug", "schedule_func", "type_check"),
            forced=settings.FORCED,
            places=settings.PLACES,
            trace=tapes.TRACE,
            planners=calls.PLANNERS,
            plan_forward=calls.plan_forward,
            plan_backward=calls.plan_backward,
            key_of=calls.key_of,
        )
    )
