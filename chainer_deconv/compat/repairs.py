"""The repairs, and the modules of Chainer that need each."""

import ast
import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from chainer_deconv import config
from chainer_deconv.arguments import integer
from chainer_deconv.backends import registry
from chainer_deconv.backends.base import Refusal
from chainer_deconv.compat import stand_ins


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


def drop_cudnn_warning(cuda: ModuleType) -> None:
    """Chainer would tell the user to reinstall CuPy, although our cuDNN works."""
    if not getattr(cuda, "available", False):
        return
    stock = cuda.check_cuda_available

    @functools.wraps(stock)
    def check_cuda_available() -> None:
        if not (cuda._cudnn_disabled_by_user or vars(check_cuda_available).get("_already_warned")):
            with contextlib.suppress(Refusal):
                registry.load("cudnn")
                vars(check_cuda_available)["_already_warned"] = True
        stock()

    vars(cuda)["check_cuda_available"] = check_cuda_available


def restore_numpy_float(resize_images: ModuleType) -> None:
    """For one function only, since the others ask whether ``xp is numpy``."""
    name, names = "compute_indices_and_weights", vars(resize_images)
    names[name] = FunctionType(names[name].__code__, {"numpy": stand_ins.With(np, float=float)})


def take_shapes_of_variables(deconvolution_2d: ModuleType) -> None:
    """If x needs no gradient, the backward pass gives this method variables instead of shapes."""
    node = deconvolution_2d.Deconvolution2DFunction
    stock = node._set_cover_all
    node._set_cover_all = lambda self, *given: stock(self, *(getattr(v, "shape", v) for v in given))


def take_int_of_one_item(iterators: ModuleType) -> None:
    """NumPy no longer lets ``int`` take an array of one item."""
    vars(iterators)["int"] = lambda value: int(np.asarray(value).item())


def share_cores_among_ranks(chainermn: ModuleType) -> None:
    """NumPy's BLAS would start a thread for every core in every rank."""
    is_chosen = any(os.environ.get(f"{name}_NUM_THREADS") for name in ("OMP", "OPENBLAS", "MKL"))
    if (
        config.local_ranks() > 1
        and not is_chosen
        and (pools := stand_ins.try_import("threadpoolctl"))
    ):
        pools.threadpool_limits(config.allowed_cores())


def rebuild_caffe_messages(module: ModuleType) -> bool:
    """protobuf refuses code that an old protoc wrote, but can use the schema inside it."""
    if not (builder := stand_ins.try_import("google.protobuf.internal.builder")):
        return False
    statement = Path(str(module.__file__)).read_text().partition("serialized_pb=_b")[2]
    schema = ast.literal_eval(statement.partition("\n")[0]).encode("latin1")
    # A pool of its own, since Caffe itself may be loaded too.
    pool = importlib.import_module("google.protobuf.descriptor_pool").DescriptorPool()
    descriptor = vars(module)["DESCRIPTOR"] = pool.AddSerializedFile(schema)
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, vars(module))
    return True


# For each module: what its import statements get instead.
STAND_INS: dict[str, dict[str, Callable[[], object]]] = {
    "chainer._environment_check": {
        "numpy.distutils.system_info": stand_ins.numpy_with_distutils,
        "pkg_resources": stand_ins.pkg_resources,
    },
    "chainer.functions.array.as_strided": {"numpy": stand_ins.numpy_with_sctypes},
    "chainer.testing.doctest_helper": {"pkg_resources": stand_ins.pkg_resources},
    "chainer.testing.helper": {"pkg_resources": stand_ins.pkg_resources},
    "onnx_chainer.context": {"onnx": stand_ins.onnx_as_it_was},
    "onnx_chainer.export": {
        "onnx": stand_ins.onnx_as_it_was,
        "onnx.mapping": stand_ins.onnx_mapping,
    },
    "onnx_chainer.functions.array": {"onnx.mapping": stand_ins.onnx_mapping},
    "onnx_chainer.functions.math": {"onnx.mapping": stand_ins.onnx_mapping},
}

# These fill a module in place of its own code, and say whether they did.
INSTEAD_OF_IMPORT: dict[str, Callable[[ModuleType], bool]] = {
    "chainer.links.caffe.protobuf3.caffe_pb2": rebuild_caffe_messages,
}

AFTER_IMPORT: dict[str, list[Callable[[ModuleType], object]]] = {
    "chainer.backends.cuda": [remember_workspace_limit, drop_cudnn_warning],
    "chainer.functions.array.resize_images": [restore_numpy_float],
    "chainer.functions.connection.deconvolution_2d": [take_shapes_of_variables],
    "chainermn": [share_cores_among_ranks],
    "chainermn.iterators.multi_node_iterator": [take_int_of_one_item],
}
