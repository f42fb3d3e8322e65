"""Under ``chainer-deconv run``, give old scripts back the aliases that libraries have removed.

It imports none of them: a script may set variables for NumPy before it imports that.
"""

import atexit
import collections.abc
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

_NUMPY = {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
_NUMPY |= {"long": int, "unicode": str}

# By module: an old name's value, or its new name there.
ALIASES: dict[str, dict[str, Any]] = {
    "collections": {name: kind for name, kind in vars(collections.abc).items() if name[0] != "_"},
    "numpy": {
        **_NUMPY,
        **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], "inf"),
        **dict.fromkeys(["NaN", "NAN"], "nan"),
        "NINF": -float("inf"),
        "alltrue": "all",
        "asscalar": lambda array: array.item(),
        "bool8": "bool_",
        "complex_": "complex128",
        "cumproduct": "cumprod",
        "float_": "float64",
        "mat": "asmatrix",
        "product": "prod",
        "round_": "round",
        "row_stack": "vstack",
        "sometrue": "any",
        "string_": "bytes_",
        "trapz": "trapezoid",
        "unicode_": "str_",
    },
    "PIL.Image": {"ANTIALIAS": "LANCZOS", "CUBIC": "BICUBIC", "LINEAR": "BILINEAR"},
    "time": {"clock": "perf_counter"},
}

_used: set[str] = set()


def install() -> None:
    for module in filter(None, map(sys.modules.get, ALIASES)):
        _extend(module)
    sys.meta_path.insert(0, _Finder)
    atexit.register(_report)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in ALIASES else None
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _extend(module)


def _extend(module: ModuleType) -> None:
    aliases = ALIASES[module.__name__]
    own: Callable[[str], Any] | None = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        code = sys._getframe(1).f_code
        # An installed library that asks, with hasattr, may be testing the version.
        asks = name in code.co_consts or name not in code.co_names
        if name in aliases and not (asks and "-packages" in code.co_filename):
            _used.add(f"{module.__name__}.{name}")
            value = aliases[name]
            return getattr(module, value) if isinstance(value, str) else value
        if own is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return own(name)

    vars(module)["__getattr__"] = __getattr__


def _report() -> None:
    workers = sys.modules.get("multiprocessing")
    if _used and not (workers and workers.parent_process()):
        print(
            f"chainer-deconv: this program uses removed aliases: {', '.join(sorted(_used))}. "
            "CHAINER_DECONV_ALIASES=0 stops supplying them.",
            file=sys.stderr,
        )
