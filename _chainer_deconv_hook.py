"""Start-up hook: load chainer_deconv, and so its repairs, when Chainer is first imported.

Every Python process of the environment runs this, so it imports nothing new.
``CHAINER_DECONV_HOOK=0`` turns it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class _WatchForChainer:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in ("chainer", "chainercv", "onnx_chainer"):
            return None
        try:
            from chainer_deconv.compat import RepairingFinder
        except Exception as error:  # Chainer may well work without us.
            import warnings

            warnings.warn(f"chainer_deconv cannot repair Chainer: {error!r}", stacklevel=1)
            return None
        # It joins sys.meta_path too late for the search that is under way.
        return RepairingFinder.find_spec(name)


if os.environ.get("CHAINER_DECONV_HOOK") != "0":
    sys.meta_path.insert(0, _WatchForChainer)

if os.environ.get("_CHAINER_DECONV_ALIASES"):  # "chainer-deconv run" sets it.
    import _chainer_deconv_aliases

    _chainer_deconv_aliases.install()
