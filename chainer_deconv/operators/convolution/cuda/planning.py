"""The kernels worth trying for a problem, the likely fastest first."""

import functools

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.kernels import Limits
from chainer_deconv.operators.convolution.cuda import costs, product, product_gradient, tiles
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu import direct
from chainer_deconv.operators.convolution.gpu.program import Program, Task
from chainer_deconv.operators.convolution.problem import Problem

MOST_PRODUCTS = 5  # Each costs a compilation when tuning.


def programs(problem: Problem, settings: Settings, limits: Limits) -> list[Program]:
    task = Task.of(problem, limits)
    if task.has_vast_steps:
        return []
    found = [*direct.programs(task), *_products(task, settings)]
    return sorted(found, key=lambda program: not program.is_promising)


def _products(task: Task, settings: Settings) -> list[Program]:
    if task.limits.capability < tiles.LEAST_CAPABILITY or task.item_bytes == 8:
        return []
    if settings.tensor_core == "never":
        return []
    exact = task.item_bytes == 4 and settings.tensor_core != "always"
    return [schedule.program(task) for schedule in _best_schedules(tiles.typical(task), exact)]


@functools.lru_cache(maxsize=256)
def _best_schedules(task: Task, exact: bool) -> list[tiles.Schedule]:
    planner = product_gradient if task.which is Pass.FILTER_GRADIENT else product
    by_name = {schedule.name: schedule for schedule in planner.schedules(task, exact)}
    ranked = sorted(by_name.values(), key=lambda schedule: schedule.cycles)[:MOST_PRODUCTS]
    return [schedule for schedule in ranked if schedule.cycles < costs.HOPELESS * ranked[0].cycles]
