"""protobuf refuses code that an old protoc wrote."""

import ast
import importlib
from pathlib import Path
from types import ModuleType

from chainer_deconv.compat.repairs import instead_of, try_import


@instead_of("chainer.links.caffe.protobuf3.caffe_pb2")
def rebuild_caffe_messages(module: ModuleType) -> bool:
    """The schema inside that code is still good."""
    if not (builder := try_import("google.protobuf.internal.builder")):
        return False
    statement = Path(str(module.__file__)).read_text().partition("serialized_pb=_b")[2]
    schema = ast.literal_eval(statement.partition("\n")[0]).encode("latin1")
    # A pool of its own, since Caffe itself may be loaded too.
    pool = importlib.import_module("google.protobuf.descriptor_pool").DescriptorPool()
    descriptor = vars(module)["DESCRIPTOR"] = pool.AddSerializedFile(schema)
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, vars(module))
    return True
