"""Repeat a function's launches on other arrays, without its Python.

A *trace* notes what a function allocates and launches. If it did nothing else, a *tape* does the
same for any arrays with the same shapes, strides and dtypes. Unlike a CUDA graph, a tape owns no
memory, so its arrays may lie anywhere.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from chainer_deconv.core.dtypes import Array, Dtype
from chainer_deconv.core.integers import Shape, ceil_div

ALIGNMENT = 16  # bytes

_TEMPORARY_ALIGNMENT = 512  # as in CuPy's pool

TRACE: contextvars.ContextVar["Trace | None"] = contextvars.ContextVar("trace", default=None)
current_trace = TRACE.get


class Launched(NamedTuple):
    function: Any
    blocks: int
    threads: int
    shared_bytes: int
    arguments: Sequence[Any]  # CuPy's pointers, and values that have their bytes in an `array`


class Trace:
    def __init__(self) -> None:
        self.launches: list[Launched] = []
        self.sizes: dict[Any, int] = {}  # by the memory of each allocation
        self.plans: list[object] = []  # They own the kernels and their tables.
        self.is_complete = True

    def pointers(self) -> Iterator[tuple[int, Any]]:
        """Each with the number of its launch."""
        for number, launch in enumerate(self.launches):
            yield from ((number, each) for each in launch.arguments if hasattr(each, "mem"))

    def can_repeat(self, inputs: Sequence[Array], results: Sequence[Array]) -> bool:
        """Whether all memory can be told apart, and no other work has filled any."""
        given, made = {each.data.ptr for each in inputs}, {each.data.mem for each in results}
        used = {each.mem for _, each in self.pointers() if each.ptr not in given}
        return (
            self.is_complete
            and (len(given), len(made)) == (len(inputs), len(results))
            and not any(address % ALIGNMENT for address in given)
            and set() < made <= used == self.sizes.keys()
            and all(a._c_contiguous and a.nbytes == self.sizes[a.data.mem] for a in results)
        )


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    token = TRACE.set(trace := Trace())
    try:
        yield trace
    finally:
        TRACE.reset(token)


def note_other_work() -> None:
    """For whatever changes an array without one of our launches."""
    if trace := current_trace():
        trace.is_complete = False


class Tape(NamedTuple):
    """Its arrays are numbered: the inputs, then the results, then the workspace."""

    device: Any
    specs: list[tuple[Shape, Dtype]]  # of the results
    workspace_bytes: int
    # Each function takes a stream, the address of a table of its arguments, and 0. An argument is
    # its bytes, or an array's number and an offset.
    launches: list[tuple[Callable[..., None], list[bytes | tuple[int, int]]]]
    owned: list[object]


def tape(device: Any, trace: Trace, inputs: Sequence[Array], results: Sequence[Array]) -> Tape:
    given = {each.data.ptr: (number, 0) for number, each in enumerate(inputs)}
    starts = {each.data.mem: (number, 0) for number, each in enumerate(results, len(inputs))}
    offsets, size = _lay_out(trace, trace.sizes.keys() - starts.keys())
    starts |= {memory: (len(inputs) + len(results), offset) for memory, offset in offsets.items()}

    def argument(given_as: Any) -> bytes | tuple[int, int]:
        if not hasattr(given_as, "mem"):
            return bytes(given_as.array.tobytes())
        if given_as.ptr in given:
            return given[given_as.ptr]
        number, offset = starts[given_as.mem]
        return number, offset + given_as.ptr - given_as.mem.ptr

    launch, launches = device.xp.cuda.driver.launchKernel, list[Any]()
    for function, blocks, threads, shared_bytes, arguments in trace.launches:
        sized = functools.partial(launch, function.ptr, blocks, 1, 1, threads, 1, 1, shared_bytes)
        launches.append((sized, [*map(argument, arguments)]))
    return Tape(device, [(each.shape, each.dtype) for each in results], size, launches, trace.plans)


def _lay_out(trace: Trace, temporaries: set[Any]) -> tuple[dict[Any, int], int]:
    """Their offsets in one workspace, and its size. Those that are done with are overwritten."""
    last_use = {pointer.mem: number for number, pointer in trace.pointers()}
    offsets, ends = dict[Any, int](), dict[Any, int]()
    for number, pointer in trace.pointers():
        if (memory := pointer.mem) in temporaries and memory not in offsets:
            taken = max([end for each, end in ends.items() if last_use[each] >= number], default=0)
            offsets[memory] = ceil_div(taken, _TEMPORARY_ALIGNMENT) * _TEMPORARY_ALIGNMENT
            ends[memory] = offsets[memory] + trace.sizes[memory]
    return offsets, max(ends.values(), default=0)
