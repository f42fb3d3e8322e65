"""What Chainer needs on today's stack: a file of repairs for each library that has changed."""

import importlib.util

from chainer_deconv.compat import (  # noqa: F401  Importing one lists its repairs.
    for_chainer,
    for_chainercv,
    for_cupy,
    for_h5py,
    for_numpy,
    for_numpy_promotion,
    for_onnx,
    for_protobuf,
    for_scipy,
    for_setuptools,
    repairs,
)
from chainer_deconv.compat.importer import RepairingFinder, after_chainer, install

__all__ = [
    "RepairingFinder",
    "after_chainer",
    "find_chainer",
    "install",
    "repairs",
    "require_chainer",
]

_CURE = "Install Chainer 7.8.1 with: chainer-deconv install-chainer"


def find_chainer() -> None:
    if importlib.util.find_spec("chainer") is None:
        raise ModuleNotFoundError(
            f"this part of chainer_deconv needs Chainer, which a plain pip cannot build. {_CURE}",
            name="chainer",
        )


def require_chainer() -> None:
    find_chainer()
    version = importlib.import_module("chainer").__version__
    if version.partition(".")[0] != repairs.CHAINER_MAJOR:
        raise ImportError(
            f"Chainer {version} is installed, but this part of chainer_deconv uses private fields "
            f"of Chainer {repairs.CHAINER_MAJOR}, and is tested with no other version. {_CURE}",
            name="chainer",
        )
