"""Time a program by kind of layer, for ``chainer-deconv profile``.

Function hooks would not do: they turn the quick paths off, and count nested nodes twice.
"""

import atexit
import collections
import contextlib
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import chainer

from chainer_deconv import patching
from chainer_deconv.compat.repairs import wrap
from chainer_deconv.devices import CPU, find_device
from chainer_deconv.engine import dispatch
from chainer_deconv.graph import gradient_table, runners
from chainer_deconv.graph.checks import array_of
from chainer_deconv.graph.quick import QuickNode
from chainer_deconv.patching import update

FORWARD, BACKWARD, OPTIMIZER = PHASES = "forward", "backward", "optimizer"
GRAPH, SUMMING, NO_KERNEL = "(walking the graph)", "(summing gradients)", "it has no kernel here"
LEAST_SHARE = 0.001  # of a line that is printed

Stock = Callable[..., Any]


@dataclasses.dataclass
class Section:
    kind: str
    phase: str
    owner: Any
    seconds: float = 0  # without those of the sections within it
    reason: str | None = None  # why Chainer ran it
    has_run_kernel: bool = False


class Profile(logging.Handler):
    """It also receives the reasons that declining layers log."""

    def __init__(self) -> None:
        super().__init__()
        self.began, self.on_gpu, self.local = time.perf_counter(), False, threading.local()
        self.seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
        self.left: dict[tuple[str, str], float] = collections.defaultdict(float)  # by reason
        self.calls: collections.Counter[tuple[str, str]] = collections.Counter()

    def install(self) -> None:
        for node in chainer.FunctionNode, QuickNode:
            wrap(node, "apply", self._apply)
        wrap(patching, "_switch_to", self._stay_outermost)
        wrap(chainer, "_backprop_utils.backprop_step", self._timed(BACKWARD, _kind))
        wrap(runners.Repeated, "__call__", self._run_backward)
        wrap(chainer, "_backprop_utils._reduce", self._add_gradients)
        wrap(gradient_table, "_sum", self._timed(BACKWARD, lambda *_: SUMMING))
        for path in "Variable.backward", "backward", "function_node._backprop":
            wrap(chainer, path, self._timed(BACKWARD, lambda *_: GRAPH))
        wrap(chainer, "UpdateRule.update", self._timed(OPTIMIZER, _kind))
        wrap(update, "_update_alike", self._timed(OPTIMIZER, _kind))
        hooks = self._timed(OPTIMIZER, lambda _, hook, __: _kind(hook))
        wrap(chainer, "optimizer._OptimizerHookable.call_hook", hooks)
        wrap(dispatch, "fill", self._run_kernel)
        runners.TRACED_CALLS.clear()  # A tape would pass over that.
        log = logging.getLogger("chainer_deconv")
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        atexit.register(lambda: print(*self.lines(), sep="\n", file=sys.stderr))

    def emit(self, record: logging.LogRecord) -> None:
        for section in self._stack()[-1:]:
            section.reason = section.reason or record.getMessage().partition(": ")[2]

    def lines(self) -> Iterator[str]:
        total = time.perf_counter() - self.began
        kinds: dict[str, float] = collections.defaultdict(float)
        for (kind, _), seconds in self.seconds.items():
            kinds[kind] += seconds

        def line(title: str, calls: object, parts: list[float], whole: float) -> str:
            cells = [f"{1e3 * part:.1f}" if part else "" for part in (*parts, whole)]
            return _row(title, calls, *cells, f"{whole / total:.1%}")

        yield f"\nchainer-deconv profile: {total:.2f} s since Chainer was imported"
        yield _row("milliseconds", "calls", *PHASES, "all", "share")
        for kind in sorted(kinds, key=kinds.__getitem__, reverse=True):
            if kinds[kind] >= LEAST_SHARE * total:
                calls = max(self.calls[kind, phase] for phase in PHASES)
                parts = [self.seconds.get((kind, phase), 0) for phase in PHASES]
                yield line(kind, calls, parts, kinds[kind])
        sums = [sum(s for (_, own), s in self.seconds.items() if own == phase) for phase in PHASES]
        yield line("all layers and updates", "", sums, sum(sums))
        yield line("the rest of the program", "", [0, 0, 0], max(total - sum(sums), 0))
        yield "\nleft to Chainer, in milliseconds"
        for (kind, reason), seconds in sorted(self.left.items(), key=lambda item: -item[1]):
            if seconds >= LEAST_SHARE * total:
                yield f"{kind:<28}{1e3 * seconds:>10.1f}  {reason}"

    def _apply(self, stock: Stock, node: Any, inputs: Any) -> Any:
        # The nodes of a backward pass or an update belong to it.
        if any(top.phase != FORWARD or top.owner is node for top in self._stack()[-1:]):
            return stock(node, inputs)
        self.on_gpu |= any(find_device(array_of(each)) not in (None, CPU) for each in inputs)
        with self._section(Section(_kind(node), FORWARD, node)):
            return stock(node, inputs)

    def _stay_outermost(self, stock: Stock, families: Any) -> None:
        """Patching replaces ``apply`` too, and the program may patch or unpatch for itself."""
        chainer.FunctionNode.apply = chainer.FunctionNode.apply.__wrapped__
        stock(families)
        wrap(chainer.FunctionNode, "apply", self._apply)

    def _run_backward(self, stock: Stock, runner: Any, node: Any, arrays: Any) -> Any:
        if not (runner.runner and any(top.kind == GRAPH for top in self._stack()[-1:])):
            return stock(runner, node, arrays)
        with self._section(Section(_kind(node), BACKWARD, None)):
            return stock(runner, node, arrays)

    def _add_gradients(self, stock: Stock, gradients: list[Any]) -> Any:
        if len(gradients) < 2:
            return stock(gradients)
        with self._section(Section(SUMMING, BACKWARD, None)):
            return stock(gradients)

    def _timed(self, phase: str, kind_of: Callable[..., str]) -> Callable[..., Any]:
        def timed(stock: Stock, *arguments: Any, **named: Any) -> Any:
            with self._section(Section(kind_of(*arguments), phase, None)):
                return stock(*arguments, **named)

        return timed

    def _run_kernel(self, stock: Stock, *arguments: Any) -> None:
        stock(*arguments)
        for section in self._stack()[-1:]:
            section.has_run_kernel = True

    @contextlib.contextmanager
    def _section(self, section: Section) -> Iterator[None]:
        self._charge()
        self._stack().append(section)
        try:
            yield
        finally:
            self._charge()
            self._stack().pop()
            self.seconds[section.kind, section.phase] += section.seconds
            self.calls[section.kind, section.phase] += 1
            if section.reason or not (section.has_run_kernel or section.kind == GRAPH):
                self.left[section.kind, section.reason or NO_KERNEL] += section.seconds

    def _charge(self) -> None:
        """The time since the last call belongs to the innermost section."""
        if self.on_gpu:
            chainer.cuda.cupy.cuda.get_current_stream().synchronize()
        now = time.perf_counter()
        for section in self._stack()[-1:]:
            section.seconds += now - self.local.charged
        self.local.charged = now

    def _stack(self) -> list[Section]:
        stack: list[Section] = vars(self.local).setdefault("stack", [])
        return stack


def _kind(owner: Any, *_: Any) -> str:
    if isinstance(owner, chainer.FunctionAdapter):
        owner = owner.function
    return str(getattr(owner, "_impl_name", getattr(owner, "__name__", type(owner).__name__)))


def _row(title: str, *cells: object) -> str:
    return f"{title:<28}" + "".join(f"{cell:>10}" for cell in cells)
