"""The kernels worth trying for a problem, the likely fastest first."""

import functools
import math

from chainer_deconv.core.integers import ceil_div
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.kernels import Limits
from chainer_deconv.operators.convolution.cuda import costs, product, product_gradient, tiles
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu import direct
from chainer_deconv.operators.convolution.gpu.program import Option, Task
from chainer_deconv.operators.convolution.problem import Problem

MOST_PRODUCTS = 5  # Each costs a compilation when tuning.


def options(problem: Problem, settings: Settings, limits: Limits) -> list[Option]:
    task = Task.of(problem, limits)
    if task.has_vast_steps:
        return []
    found = [
        *direct.options(task),
        *_products(task if problem.varies else tiles.typical(task), settings),
    ]
    return sorted(found, key=lambda option: not option.is_promising)


def _products(task: Task, settings: Settings) -> list[Option]:
    if task.limits.capability < tiles.LEAST_CAPABILITY or task.item_bytes == 8:
        return []
    if settings.tensor_core == "never":
        return []
    exact = task.item_bytes == 4 and settings.tensor_core != "always"
    is_promising = not exact or _splitting_pays(task)
    return [Option(each.name, is_promising, each.program) for each in _best_schedules(task, exact)]


def _splitting_pays(task: Task) -> bool:
    """Whether three TF32 products beat cuDNN's plain float32, whose tiles are wide."""
    phases = math.prod(axis.stride for axis in task.axes) if task.upward else 1
    channels = task.channels[1]
    ours = costs.EXACT_PRODUCTS * ceil_div(channels * phases, 8) * 8 / phases
    return (
        ours / task.limits.tf32_gain < ceil_div(channels, costs.CUDNN_COLUMNS) * costs.CUDNN_COLUMNS
    )


@functools.lru_cache(maxsize=256)
def _best_schedules(task: Task, exact: bool) -> list[tiles.Schedule]:
    planner = product_gradient if task.which is Pass.FILTER_GRADIENT else product
    by_name = {schedule.name: schedule for schedule in planner.schedules(task, exact)}
    ranked = sorted(by_name.values(), key=lambda schedule: schedule.cycles)[:MOST_PRODUCTS]
    return [schedule for schedule in ranked if schedule.cycles < costs.HOPELESS * ranked[0].cycles]
