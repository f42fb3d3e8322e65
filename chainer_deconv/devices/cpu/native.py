"""The ``native`` back end: the C++ core, its instruction sets and its threads."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

from chainer_deconv.core import settings
from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.errors import ArgumentError, NotInstalled, Refusal
from chainer_deconv.devices import drafts
from chainer_deconv.devices.cpu.cores import allowed_cores, workers

CYCLES_PER_THREAD = 30_000  # Less work takes as long as handing it to a thread that is awake.
MOST_THREADS = 64


class Level(NamedTuple):
    """An instruction set."""

    name: str
    vector_bytes: int
    registers: int


def core() -> Any:
    """The compiled module. Its functions take a level's name and a number of threads first."""
    if isinstance(found := _load(), Refusal):
        raise type(found)(*found.args)
    return found


def launch(name: str, *arguments: Any) -> None:
    """Run one of the core's kernels."""
    if draft := drafts.current():
        draft.launches.append(drafts.Launch(drafts.CORE, name, arguments))
    else:
        getattr(core(), name)(*arguments)


def describe() -> str:
    chosen = level(settings.simd_level()).name
    return f"{chosen} (of {', '.join(levels())}), {allowed_threads()} threads"


@functools.cache
def levels() -> dict[str, Level]:
    """Those of this processor, the fastest first."""
    return {facts[0]: Level(*facts) for facts in core().levels}


def level(asked: str | None) -> Level:
    if asked is not None and asked not in levels():
        raise ArgumentError(
            f"{settings.SIMD_VARIABLE}={asked!r}: this processor has {', '.join(levels())}"
        )
    return levels()[asked or next(iter(levels()))]


def allowed_threads() -> int:
    # OpenMP allows a list, for nested regions.
    asked = (settings.threads() or "").partition(",")[0].strip()
    if asked == "1" and workers.get():  # Dask sets that for every worker.
        asked = ""
    return min((int(asked) if asked.isdecimal() else 0) or allowed_cores(), MOST_THREADS)


def threads_for(cycles: float) -> int:
    useful = int(cycles / CYCLES_PER_THREAD)
    return min(useful, allowed_threads()) if useful > 1 else 1


def takes(dtype: Dtype) -> bool:
    return dtype.char in "efd" and dtype.byteorder == "="


def aligned(array: Array) -> Array:
    return array if array.flags.aligned else array.copy()


@functools.cache
def _load() -> Any:
    try:
        return importlib.import_module(f"{__package__}._core")
    except ModuleNotFoundError:
        return _why_missing(Path(__file__).parent)
    except ImportError as error:
        return Refusal(f"its C++ core does not load ({error}); reinstall this package")


def _why_missing(folder: Path) -> Refusal:
    checkout, inner = folder.parents[2], folder.relative_to(folder.parents[2])

    def has_core(root: str | Path) -> bool:
        return any(path.suffix in (".so", ".pyd") for path in Path(root, inner).glob("_core.*"))

    if has_core(checkout):
        return Refusal("its C++ core was compiled for another Python; reinstall it with this one")
    if installed := next(filter(has_core, sys.path), None):
        return Refusal(
            f"Python has imported the sources in {checkout}, which have no compiled core, instead "
            f"of the package in {installed}; start Python in another folder, or run "
            "'pip install -e .' in this one"
        )
    if (checkout / "setup.py").exists():
        cure = f"run 'pip install -e .' in {checkout}, with a C++17 compiler installed"
    else:
        cure = "install a C++17 compiler, then reinstall this package"
    return NotInstalled(f"its C++ core was not compiled; {cure}")
