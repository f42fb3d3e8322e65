"""setuptools has dropped ``pkg_resources``."""

import importlib

from chainer_deconv.compat.repairs import stands_in, try_import


@stands_in(
    "pkg_resources",
    "chainer._environment_check",
    "chainer.testing.doctest_helper",
    "chainer.testing.helper",
    "chainercv",
)
def supply_pkg_resources() -> object:
    return try_import("pkg_resources") or importlib.import_module(f"{__package__}.pkg_resources")
