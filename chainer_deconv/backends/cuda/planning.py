"""The kernels worth trying for a problem, the likely fastest first."""

import functools

from chainer_deconv.backends.base import Problem
from chainer_deconv.backends.cuda import product, product_gradient, tiles
from chainer_deconv.backends.portable import direct
from chainer_deconv.backends.portable.launches import Limits, Recipe, Task
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Pass

MOST_PRODUCTS = 5  # Each costs a compilation when tuning.


def recipes(problem: Problem, settings: Settings, limits: Limits) -> list[Recipe]:
    task = Task.of(problem, limits)
    if task.has_vast_steps:
        return []
    found = [*direct.recipes(task), *_products(task, settings)]
    return sorted(found, key=lambda recipe: not recipe.is_promising)


def _products(task: Task, settings: Settings) -> list[Recipe]:
    if task.limits.capability < tiles.LEAST_CAPABILITY or task.item_bytes == 8:
        return []
    if settings.tensor_core == "never":
        return []
    exact = task.item_bytes == 4 and settings.tensor_core != "always"
    return [design.recipe(task) for design in _best_designs(tiles.typical(task), exact)]


@functools.lru_cache(maxsize=256)
def _best_designs(task: Task, exact: bool) -> list[tiles.Design]:
    planner = product_gradient if task.which is Pass.FILTER_GRADIENT else product
    by_name = {design.name: design for design in planner.designs(task, exact)}
    ranked = sorted(by_name.values(), key=lambda design: design.cycles)[:MOST_PRODUCTS]
    return [design for design in ranked if design.cycles < 3 * ranked[0].cycles]
