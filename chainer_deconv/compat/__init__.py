"""What Chainer 7.8.1 needs on today's stack. Nothing here imports Chainer."""

import importlib.util

from chainer_deconv.compat.importer import RepairingFinder, after_import, install

__all__ = ["RepairingFinder", "after_import", "install", "require_chainer"]


def require_chainer() -> None:
    if importlib.util.find_spec("chainer") is None:
        raise ModuleNotFoundError(
            "this part of chainer_deconv needs Chainer, which a plain pip cannot build. "
            "Install it with: chainer-deconv install-chainer",
            name="chainer",
        )
