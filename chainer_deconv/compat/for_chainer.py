"""Faults of Chainer's own, on any stack."""

import os
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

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


@around(
    "chainer.links.connection.convolution_2d:Convolution2D.__init__",
    "chainer.links.connection.deconvolution_2d:Deconvolution2D.__init__",
)
def tell_of_wscale(stock: Callable[..., Any], link: Any, *arguments: Any, **named: Any) -> None:
    """Chainer 1 had ``wscale`` where ``nobias`` is now. Only ``chainer-deconv run`` says so."""
    nobias = arguments[5] if arguments[5:] else None
    if (
        isinstance(nobias, float | np.floating)
        and os.environ.get("_CHAINER_DECONV_ALIASES") is not None
    ):
        warnings.warn(
            f"the sixth argument of {type(link).__name__}, {nobias:.3g}, was wscale in Chainer 1 "
            f"and is "
            "nobias now. So this layer has no bias, and load_npz ignores a saved one. Remove the "
            f"argument, or give initialW=chainer.initializers.LeCunNormal({nobias:.3g})",
            stacklevel=3,
        )
    stock(link, *arguments, **named)
