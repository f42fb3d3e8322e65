"""Loads the start-up hook for ``chainer-deconv run`` where no .pth file does, then steps aside."""

import contextlib
import importlib.util
import sys
from pathlib import Path

_folder = Path(__file__).parent
sys.path[:] = [entry for entry in sys.path if Path(entry) != _folder]
if importlib.util.find_spec("_chainer_deconv_hook") is None:
    sys.path.append(str(_folder.parents[2]))
importlib.import_module("_chainer_deconv_hook")

# The environment may have a module of this name too.
_this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _this)
