"""cuDNN's execution plans as candidates, through NVIDIA's frontend.

A deconvolution is cuDNN's backward-data pass, so its "image" is our fine array.
"""

import functools
from typing import Any, cast

import cudnn

from chainer_deconv.core.errors import Refusal
from chainer_deconv.core.integers import packed_strides
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.cudnn import handle, lock
from chainer_deconv.devices.cuda.device import Gpu
from chainer_deconv.engine.operator import Arrays, Candidate, Routine, Scalars
from chainer_deconv.operators.convolution.cuda import launching
from chainer_deconv.operators.convolution.cudnn import planning
from chainer_deconv.operators.convolution.geometry import Pass, Role
from chainer_deconv.operators.convolution.gpu.program import Task
from chainer_deconv.operators.convolution.problem import Problem

_TYPES = {2: cudnn.data_type.HALF, 4: cudnn.data_type.FLOAT, 8: cudnn.data_type.DOUBLE}
_FAILURES = (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError)


def candidates(problem: Problem, settings: Settings) -> list[Candidate]:
    layout = planning.layout(problem, settings)
    try:
        with lock:
            graph = _Graph(problem, layout, settings)
            names = graph.plan_names()
    except Refusal:
        raise
    except _FAILURES as error:
        raise Refusal(f"cuDNN has no engine for it ({_first_line(error)})") from None
    distinct = {name: names.index(name) for name in names}
    return [Candidate(name, functools.partial(graph.build, i)) for name, i in distinct.items()]


class _Graph:
    def __init__(self, problem: Problem, layout: planning.Layout, settings: Settings) -> None:
        self.problem, self.layout, self.workspace_limit = problem, layout, settings.workspace_limit
        self.may_spread_nan = planning.may_spread_nan(problem, settings)
        self.device = cast(Gpu, problem.device)
        self.handle, self.selected = handle(self.device), -1
        sum_type = _TYPES[problem.sum_dtype.itemsize]
        self.graph = graph = cudnn.pygraph(
            io_data_type=_TYPES[problem.dtype.itemsize],
            intermediate_data_type=sum_type,
            compute_data_type=sum_type,
            handle=self.handle,
        )
        self.uids = [tensor.get_uid() for tensor in self._add_operation()]
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        notes = planning.barred_notes(problem, settings)
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in notes])
        # These engines would compile for every new input length.
        graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])

    def plan_names(self) -> list[str]:
        count = self.graph.get_execution_plan_count()
        return [self.graph.get_plan_name_at_index(index) for index in range(count)]

    def build(self, index: int) -> Routine:
        try:
            with lock:
                self._select(index)
                size = self.graph.get_workspace_size_plan_at_index(index)
        except _FAILURES as error:
            raise Refusal(f"no engine suits the settings ({_first_line(error)})") from None
        if self.workspace_limit is not None and size > self.workspace_limit:
            raise Refusal(f"needs {size} bytes of workspace, over the limit {self.workspace_limit}")
        plan: Routine = functools.partial(self._execute, index, size)
        if self.layout.has_margins:
            plan = functools.partial(self._with_margins, plan)
        if self.problem.dtypes[3:] or self.problem.formula != "copy" or self.may_spread_nan:
            task = Task.of(self.problem, self.device.limits)
            program = planning.epilogue(task, self.may_spread_nan)
            plan = functools.partial(_in_turn, (plan, launching(self.problem, program)))
        return self.device.on_any_arrays(plan, self.problem.dtype)

    def _select(self, index: int) -> None:
        # Selecting filters all the plans again, which takes longer than most of them run.
        if index != self.selected:
            self.graph.build_plan_at_index(index)
            self.selected = index

    def _with_margins(
        self, plan: Routine, inputs: Arrays, outputs: Arrays, scalars: Scalars
    ) -> None:
        (first, second), (out,) = inputs[:2], outputs
        wide = self.device.xp.zeros(self.layout.geometry.shape(Role.FINE), out.dtype)
        inside = wide[(..., *self.layout.inside)]
        if self.problem.which is Pass.DECONVOLUTION:
            plan(inputs, (wide,), scalars)
            out.reshape(inside.shape)[...] = inside
        elif self.problem.which is Pass.CONVOLUTION:
            inside[...] = first.reshape(inside.shape)
            plan((wide, second), outputs, scalars)
        else:
            inside[...] = second.reshape(inside.shape)
            plan((first, wide), outputs, scalars)

    def _execute(self, index: int, size: int, inputs: Arrays, outputs: Arrays, _: Scalars) -> None:
        cuda = self.device.xp.cuda
        workspace, addresses = cuda.alloc(size), [each.data.ptr for each in (*inputs[:2], *outputs)]
        try:
            with lock:
                cudnn.set_stream(self.handle, cuda.get_current_stream().ptr)
                self._select(index)
                self.graph.execute(
                    dict(zip(self.uids, addresses, strict=True)), workspace.ptr, self.handle
                )
        except _FAILURES as error:
            raise Refusal(f"cuDNN could not launch it ({_first_line(error)})") from None

    def _add_operation(self) -> tuple[Any, Any, Any]:
        which, geometry = self.problem.which, self.layout.geometry
        first, second = (
            self.graph.tensor(dim=list(shape), stride=packed_strides(shape), uid=uid)
            for uid, shape in enumerate(map(geometry.shape, which.operands), start=1)
        )
        steps = {
            "padding": [axis.pad for axis in geometry.axes],
            "stride": [axis.stride for axis in geometry.axes],
            "dilation": [axis.dilate for axis in geometry.axes],
        }
        if which is Pass.DECONVOLUTION:
            result = self.graph.conv_dgrad(loss=first, filter=second, **steps)
        elif which is Pass.CONVOLUTION:
            result = self.graph.conv_fprop(image=first, weight=second, **steps)
        else:
            result = self.graph.conv_wgrad(image=second, loss=first, **steps)
        # Unless told, the frontend lays the result out channels-last.
        shape = geometry.shape(which.result)
        result.set_output(True).set_dim(list(shape)).set_stride(packed_strides(shape))
        result.set_uid(3)
        return first, second, result


def _in_turn(plans: tuple[Routine, ...], inputs: Arrays, outputs: Arrays, scalars: Scalars) -> None:
    for plan in plans:
        plan(inputs, outputs, scalars)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
