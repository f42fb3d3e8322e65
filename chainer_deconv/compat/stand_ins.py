"""What a module of Chainer gets for an import that has changed. Each is a last resort."""

import importlib
import warnings
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_ONNX_FORMAT_OF_OPSET_11 = 6


class With:
    """A module, plus names that it has dropped."""

    def __init__(self, module: ModuleType, **dropped: object) -> None:
        vars(self).update(dropped, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def numpy_with_sctypes() -> object:
    if "sctypes" in vars(np):
        return np
    integers = [np.int8, np.int16, np.int32, np.int64]
    floats = [np.float16, np.float32, np.float64, np.longdouble]
    return With(np, sctypes={"int": integers, "float": floats})


def numpy_with_distutils() -> object:
    if try_import("numpy.distutils.system_info"):
        return np
    # Chainer only looks for an old, faulty BLAS of macOS here.
    system_info = SimpleNamespace(get_info=lambda section: {})
    return With(np, distutils=SimpleNamespace(system_info=system_info))


def pkg_resources() -> object:
    return try_import("pkg_resources") or importlib.import_module(f"{__package__}.requirements")


def onnx_mapping() -> object:
    helper = importlib.import_module("onnx.helper")
    codes = {helper.tensor_dtype_to_np_dtype(code): code for code in helper.get_all_tensor_dtypes()}
    # With no typed fields to move to, constants stay raw bytes, which every reader takes.
    return SimpleNamespace(NP_TYPE_TO_TENSOR_TYPE=codes, STORAGE_TENSOR_TYPE_TO_FIELD={})


def onnx_as_it_was() -> object:
    # Models would be stamped with the newest format, which runtimes refuse until they catch up.
    onnx = importlib.import_module("onnx")
    return With(onnx, mapping=onnx_mapping(), IR_VERSION=_ONNX_FORMAT_OF_OPSET_11)


def try_import(name: str) -> ModuleType | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some are deprecated, which Chainer's user cannot mend.
        try:
            return importlib.import_module(name)
        except Exception:  # Present but broken, as with a newer setuptools, counts as missing.
            return None
