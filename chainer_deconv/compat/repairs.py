"""The repairs, and the modules of Chainer that need each. A stand-in is a last resort."""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from chainer_deconv import config
from chainer_deconv.arguments import integer


class _NumpyWith:
    """NumPy, plus names that it has dropped."""

    def __init__(self, **dropped: object) -> None:
        vars(self).update(dropped)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def numpy_with_sctypes() -> object:
    if "sctypes" in vars(np):
        return np
    integers = [np.int8, np.int16, np.int32, np.int64]
    floats = [np.float16, np.float32, np.float64, np.longdouble]
    return _NumpyWith(sctypes={"int": integers, "float": floats})


def numpy_with_distutils() -> object:
    if _try_import("numpy.distutils.system_info"):
        return np
    # Chainer only looks for an old, faulty BLAS of macOS here.
    system_info = SimpleNamespace(get_info=lambda section: {})
    return _NumpyWith(distutils=SimpleNamespace(system_info=system_info))


def pkg_resources() -> object:
    return _try_import("pkg_resources") or importlib.import_module(f"{__package__}.requirements")


def remember_workspace_limit(cuda: ModuleType) -> None:
    """Without CuPy's cuDNN, Chainer forgets the limit that it is given."""
    if not hasattr(cuda, "set_max_workspace_size"):
        return
    stock_get, stock_set = cuda.get_max_workspace_size, cuda.set_max_workspace_size

    @functools.wraps(stock_set)
    def set_max_workspace_size(size: int) -> None:
        config.workspace_limit = integer("size", size, least=0)
        stock_set(size)

    @functools.wraps(stock_get)
    def get_max_workspace_size() -> Any:
        return stock_get() if config.workspace_limit is None else config.workspace_limit

    vars(cuda).update(
        set_max_workspace_size=set_max_workspace_size, get_max_workspace_size=get_max_workspace_size
    )


def _try_import(name: str) -> ModuleType | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Both are deprecated, which Chainer's user cannot mend.
        try:
            return importlib.import_module(name)
        except Exception:  # Present but broken, as with a newer setuptools, counts as missing.
            return None


# For each module: what its import statements get instead.
STAND_INS: dict[str, dict[str, Callable[[], object]]] = {
    "chainer._environment_check": {
        "numpy.distutils.system_info": numpy_with_distutils,
        "pkg_resources": pkg_resources,
    },
    "chainer.functions.array.as_strided": {"numpy": numpy_with_sctypes},
    "chainer.testing.doctest_helper": {"pkg_resources": pkg_resources},
    "chainer.testing.helper": {"pkg_resources": pkg_resources},
}

AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    "chainer.backends.cuda": remember_workspace_limit,
}
