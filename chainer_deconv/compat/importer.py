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

from chainer_deconv.compat.repairs import AFTER_IMPORT, INSTEAD_OF_IMPORT, STAND_INS, attempt

_after_chainer: list[Callable[[], object]] = []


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
        if not (self.name in INSTEAD_OF_IMPORT and attempt(INSTEAD_OF_IMPORT[self.name], module)):
            super().exec_module(module)
        for step in AFTER_IMPORT.get(self.name, ()):
            attempt(step, module)
        if self.name == "chainer":
            for call in _after_chainer:
                call()

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        supply = STAND_INS[self.name].get(name)
        return supply() if supply else builtins.__import__(name, *args, **kwargs)


def install() -> None:
    if RepairingFinder in sys.meta_path:
        return
    sys.meta_path.insert(0, RepairingFinder)
    for name in filter(sys.modules.get, list(AFTER_IMPORT)):
        for repair in AFTER_IMPORT[name]:
            attempt(repair, sys.modules[name])


def after_chainer(call: Callable[[], object]) -> None:
    """Call it as soon as Chainer is imported and repaired, which may be now."""
    _after_chainer.append(call)
    if sys.modules.get("chainer"):
        call()
