"""Names and habits that NumPy has dropped."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from chainer_deconv.compat.repairs import With, after, around, stands_in, try_import


@stands_in("numpy.distutils.system_info", "chainer._environment_check")
def supply_distutils() -> object:
    if try_import("numpy.distutils.system_info"):
        return np
    # Chainer only looks for an old, faulty BLAS of macOS here.
    system_info = SimpleNamespace(get_info=lambda section: {})
    return With(np, distutils=SimpleNamespace(system_info=system_info))


@stands_in("numpy", "chainer.functions.array.as_strided")
def supply_sctypes() -> object:
    if "sctypes" in vars(np):
        return np
    integers = [np.int8, np.int16, np.int32, np.int64]
    floats = [np.float16, np.float32, np.float64, np.longdouble]
    return With(np, sctypes={"int": integers, "float": floats})


@after("chainer.functions.array.resize_images")
def supply_float(module: ModuleType) -> None:
    """For one function only, since the others ask whether ``xp is numpy``."""
    stock = module.compute_indices_and_weights
    twin = FunctionType(stock.__code__, vars(module) | {"numpy": With(np, float=float)})
    vars(module)[stock.__name__] = functools.update_wrapper(twin, stock)


@after("chainer.distributions.categorical")
def list_meshgrid(module: ModuleType) -> None:
    """It now returns a tuple, to which Chainer adds a list."""
    vars(module)["numpy"] = With(np, meshgrid=lambda *a, **named: list(np.meshgrid(*a, **named)))


@after("chainermn.iterators.multi_node_iterator")
def take_int_of_array(module: ModuleType) -> None:
    """``int`` no longer takes an array of one element."""
    vars(module)["int"] = lambda value: int(np.asarray(value).item())


@around("chainer.variable:Variable.debug_print")
def name_the_cpu(stock: Callable[..., str], variable: Any) -> str:
    """Arrays now have a ``device``, which has changed the text that tools look for."""
    return stock(variable).replace("device: cpu", "device: CPU")


@around("chainer.dataset.convert:_concat_arrays_with_padding")
def wrap_batch_padding(stock: Callable[..., Any], arrays: Sequence[Any], padding: Any) -> Any:
    return stock(arrays, _wrapped(padding, arrays[0].dtype))


@around("chainer.functions.array.pad_sequence:PadSequence.forward")
def wrap_sequence_padding(stock: Callable[..., Any], node: Any, arrays: Sequence[Any]) -> Any:
    node.padding = _wrapped(node.padding, arrays[0].dtype)
    return stock(node, arrays)


def _wrapped(number: Any, dtype: np.dtype[Any]) -> Any:
    """An integer that is out of range used to wrap around: -1 was 255 in uint8."""
    is_integer = isinstance(number, int | np.integer) and dtype.kind in "iu"
    return np.array(number).astype(dtype).item() if is_integer else number
