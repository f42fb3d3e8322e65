"""Start-up hook: load chainer_deconv, and so its repairs, when Chainer is first imported.

Every Python process of the environment runs this, so it imports nothing new.
``CHAINER_DECONV_HOOK=0`` turns it off.
"""

import os
import sys


class _WatchForChainer:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "chainer":
            __import__("chainer_deconv")


if os.environ.get("CHAINER_DECONV_HOOK") != "0":
    sys.meta_path.insert(0, _WatchForChainer)
