"""Faults of Chainer's own, on any stack."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from chainer_deconv.compat.repairs import after, around, try_import
from chainer_deconv.devices.cpu import cores


@around("chainer.functions.connection.deconvolution_2d:Deconvolution2DFunction._set_cover_all")
def take_shapes_of_variables(stock: Callable[..., Any], node: Any, *given: Any) -> Any:
    """If x needs no gradient, the backward pass gives this method variables instead of shapes."""
    return stock(node, *(getattr(each, "shape", each) for each in given))


@after("chainermn.communicators.communicator_base")
def share_cores_among_ranks(module: ModuleType) -> None:
    """NumPy's BLAS would start a thread for every core in every rank."""
    is_chosen = any(os.environ.get(f"{name}_NUM_THREADS") for name in ("OMP", "OPENBLAS", "MKL"))
    if cores.local_ranks()[0] > 1 and not is_chosen and (pools := try_import("threadpoolctl")):
        pools.threadpool_limits(cores.allowed_cores())
