"""Apply the repairs to Chainer's modules as they are imported.

A repaired module gets an ``__import__`` of its own, so stand-ins are seen by that module alone:
neither ``sys.modules`` nor NumPy is touched, even for a moment.
"""

import builtins
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from chainer_deconv.compat.repairs import AFTER_IMPORT, INSTEAD_OF_IMPORT, STAND_INS


class RepairingFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not any(name in table for table in (STAND_INS, INSTEAD_OF_IMPORT, AFTER_IMPORT)):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _RepairingLoader(name, spec.loader.path)
        return spec


class _RepairingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.name in STAND_INS:
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        if not (self.name in INSTEAD_OF_IMPORT and INSTEAD_OF_IMPORT[self.name](module)):
            super().exec_module(module)
        for step in AFTER_IMPORT.get(self.name, ()):
            step(module)

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        supply = STAND_INS[self.name].get(name)
        return supply() if supply else builtins.__import__(name, *args, **kwargs)


def install() -> None:
    if RepairingFinder in sys.meta_path:
        return
    sys.meta_path.insert(0, RepairingFinder)
    for name in AFTER_IMPORT.keys() & sys.modules.keys():
        for repair in AFTER_IMPORT[name]:
            repair(sys.modules[name])


def after_import(name: str, step: Callable[[ModuleType], object]) -> None:
    """Call `step` with a module as soon as it is loaded, which may be now."""
    AFTER_IMPORT.setdefault(name, []).append(step)
    if name in sys.modules:
        step(sys.modules[name])
