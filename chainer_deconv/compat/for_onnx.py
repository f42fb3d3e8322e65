"""onnx has dropped its table of types, and writes a format that runtimes may not know yet."""

import importlib
from types import SimpleNamespace

from chainer_deconv.compat.repairs import With, stands_in

_FORMAT_OF_OPSET_11 = 6


@stands_in(
    "onnx.mapping",
    "onnx_chainer.export",
    "onnx_chainer.functions.array",
    "onnx_chainer.functions.math",
)
def supply_onnx_mapping() -> object:
    helper = importlib.import_module("onnx.helper")
    codes = {helper.tensor_dtype_to_np_dtype(code): code for code in helper.get_all_tensor_dtypes()}
    # With no typed fields to move to, constants stay raw bytes, which every reader takes.
    return SimpleNamespace(NP_TYPE_TO_TENSOR_TYPE=codes, STORAGE_TENSOR_TYPE_TO_FIELD={})


@stands_in("onnx", "onnx_chainer.context", "onnx_chainer.export")
def write_onnx_format_6() -> object:
    onnx = importlib.import_module("onnx")
    return With(onnx, mapping=supply_onnx_mapping(), IR_VERSION=_FORMAT_OF_OPSET_11)
