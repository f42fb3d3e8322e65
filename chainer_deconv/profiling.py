"""Time a program by kind of layer and by link, for ``chainer-deconv profile``.

It stands around the steps that really run. Function hooks would turn the quick ones off.
"""

import atexit
import collections
import contextlib
import dataclasses
import functools
import logging
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chainer

from chainer_deconv.core.errors import log
from chainer_deconv.core.replacing import Wrapper, replace
from chainer_deconv.devices import CPU, find_device
from chainer_deconv.graph import gradient_table
from chainer_deconv.graph.checks import array_of
from chainer_deconv.graph.compiled import steps
from chainer_deconv.graph.quick import QuickNode
from chainer_deconv.graph.rules import TABLE
from chainer_deconv.patching import table, update, update_rules

FORWARD, BACKWARD, OPTIMIZER = PHASES = "forward", "backward", "optimizer"
GRAPH, SUMMING, NO_KERNEL = "(walking the graph)", "(summing gradients)", table.NO_KERNEL
LEAST_SHARE = 0.001  # of a line that is printed
MOST_SHAPES = 3  # of a layer that has a line for each
_OUTERMOST = 2  # the rank of our wrappers


class Layer(NamedTuple):
    kind: str
    place: str = ""  # the path of its link
    shape: object = None  # of its first input


@dataclasses.dataclass
class Section:
    layer: Layer
    phase: str
    owner: Any = None
    has_kernel: bool = False
    seconds: float = 0  # without those of the sections within it
    reason: str | None = None  # why Chainer ran it
    calls: int = 1


class Profile(logging.Handler):
    """It also receives the reasons that declining layers log."""

    def __init__(self) -> None:
        super().__init__()
        self.began, self.on_gpu, self.local = time.perf_counter(), False, threading.local()
        self.seconds: dict[tuple[Layer, str], float] = collections.defaultdict(float)
        self.left: dict[tuple[str, str], float] = collections.defaultdict(float)  # by reason
        self.calls: collections.Counter[tuple[Layer, str]] = collections.Counter()
        self.layers: weakref.WeakKeyDictionary[Any, Layer] = weakref.WeakKeyDictionary()  # by node

    def install(self) -> None:
        def named(phase: str, kind_of: Callable[..., str], has_kernel: bool = False) -> Wrapper:
            return self._timed(
                lambda *given: Section(Layer(kind_of(*given)), phase, None, has_kernel)
            )

        graph, wrap = (
            named(BACKWARD, lambda *_: GRAPH, True),
            functools.partial(replace, rank=_OUTERMOST),
        )
        for node in chainer.FunctionNode, QuickNode:
            wrap(node, "apply", self._apply)
        wrap(chainer.Link, "__call__", self._call_link)
        wrap(steps, "step_back", self._step_back)
        wrap(chainer, "_backprop_utils.backprop_step", self._timed(self._backward))
        wrap(chainer, "_backprop_utils._reduce", self._add_gradients)
        wrap(gradient_table, "_sum", named(BACKWARD, lambda *_: SUMMING, True))
        for path in "Variable.backward", "backward", "function_node._backprop":
            wrap(chainer, path, graph)
        wrap(chainer, "UpdateRule.update", self._timed(_of_rule))
        wrap(
            update, "_update_alike", named(OPTIMIZER, lambda each: _kind(each[0].update_rule), True)
        )
        wrap(chainer, "optimizer._OptimizerHookable.call_hook", self._timed(_of_hook))
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        atexit.register(lambda: print(*self.lines(), sep="\n", file=sys.stderr))

    def emit(self, record: logging.LogRecord) -> None:
        for section in self._stack()[-1:]:
            section.reason = section.reason or record.getMessage().partition("Chainer: ")[2]

    def lines(self) -> Iterator[str]:
        total = time.perf_counter() - self.began
        sums = [sum(s for (_, own), s in self.seconds.items() if own == phase) for phase in PHASES]
        yield f"\nchainer-deconv profile: {total:.2f} s since Chainer was imported"
        yield from self._table("milliseconds", lambda layer: layer.kind, total, 28)
        yield _row("all layers and updates", 28, "", sums, total)
        yield _row("the rest of the program", 28, "", [0, 0, 0], total, max(total - sum(sums), 0))
        yield "\nleft to Chainer, in milliseconds"
        for (kind, reason), seconds in sorted(self.left.items(), key=lambda item: -item[1]):
            if seconds >= LEAST_SHARE * total:
                yield f"{kind:<28}{1e3 * seconds:>10.1f}  {reason}"
        shapes = collections.Counter(layer[:2] for layer in {layer for layer, _ in self.seconds})

        def title(layer: Layer) -> str:
            shape = layer.shape if shapes[layer[:2]] <= MOST_SHAPES else "(many shapes)"
            return layer.place and f"{layer.place} {shape}"

        yield ""
        yield from self._table("by link and input", title, total, 48)

    def _table(
        self, heading: str, title: Callable[[Layer], str], total: float, width: int
    ) -> Iterator[str]:
        parts: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0, 0])
        calls: collections.Counter[tuple[str, str]] = collections.Counter()
        for (layer, phase), seconds in self.seconds.items():
            parts[title(layer)][PHASES.index(phase)] += seconds
            calls[title(layer), phase] += self.calls[layer, phase]
        yield f"{heading:<{width}}" + "".join(
            f"{each:>10}" for each in ("calls", *PHASES, "all", "share")
        )
        for name, own in sorted(parts.items(), key=lambda item: -sum(item[1])):
            if name and sum(own) >= LEAST_SHARE * total:
                yield _row(name, width, max(calls[name, phase] for phase in PHASES), own, total)

    def _call_link(self, stock: Wrapper, link: Any, /, *arguments: Any, **named: Any) -> Any:
        (links := self._links()).append(link)
        try:
            return stock(link, *arguments, **named)
        finally:
            links.pop()

    def _apply(self, stock: Wrapper, node: Any, inputs: Any) -> Any:
        for top in self._stack()[-1:]:
            if top.phase != FORWARD or top.owner is node:  # It belongs to that pass or update.
                self.layers[node] = top.layer
                top.has_kernel |= _has_kernel(node)
                return stock(node, inputs)
        arrays, links = [array_of(each) for each in inputs], self._links()
        self.on_gpu |= any(find_device(each) not in (None, CPU) for each in arrays)
        place = "/" + "/".join(link.name for link in links if link.name) if links else ""
        if not links or isinstance(links[-1], chainer.Chain | chainer.ChainList):
            place = f"{place} {_kind(node)}".strip()
        layer = self.layers[node] = Layer(
            _kind(node), place, (arrays and getattr(arrays[0], "shape", None)) or ()
        )
        with self._section(Section(layer, FORWARD, node, _has_kernel(node), reason=_fault(node))):
            return stock(node, inputs)

    def _backward(self, node: Any, *_: Any) -> Section:
        has_rule = (rules := TABLE.get(type(node))) and rules.backward
        return Section(self.layers.get(node) or Layer(_kind(node)), BACKWARD, None, bool(has_rule))

    def _step_back(self, stock: Wrapper, node: Any, gradients: Any) -> Any:
        with self._section(section := self._backward(node)):
            reached = stock(node, gradients)
            section.calls, section.has_kernel = int(reached is not None), True
        return reached

    def _add_gradients(self, stock: Wrapper, gradients: list[Any]) -> Any:
        if len(gradients) < 2:
            return stock(gradients)
        with self._section(Section(Layer(SUMMING), BACKWARD)):
            return stock(gradients)

    def _timed(self, section_of: Callable[..., Section]) -> Wrapper:
        def timed(stock: Wrapper, /, *arguments: Any, **named: Any) -> Any:
            with self._section(section_of(*arguments)):
                return stock(*arguments, **named)

        return timed

    @contextlib.contextmanager
    def _section(self, section: Section) -> Iterator[None]:
        self._charge()
        self._stack().append(section)
        try:
            yield
        finally:
            self._charge()
            self._stack().pop()
            self.seconds[section.layer, section.phase] += section.seconds
            self.calls[section.layer, section.phase] += section.calls
            if section.reason or not section.has_kernel:
                self.left[section.layer.kind, section.reason or NO_KERNEL] += section.seconds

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

    def _links(self) -> list[Any]:
        links: list[Any] = vars(self.local).setdefault("links", [])
        return links


def _has_kernel(node: Any) -> bool:
    rules = TABLE.get(type(node))
    return bool(rules and rules.forward and rules.forward.compute is not table.leave_to_chainer)


def _fault(node: Any) -> str | None:
    """If the program has replaced the forward method itself, nothing of ours runs that could say
    so."""
    return rules.forward.guard() if (rules := TABLE.get(type(node))) and rules.forward else None


def _of_rule(rule: Any, *_: Any) -> Section:
    return Section(Layer(_kind(rule)), OPTIMIZER, None, type(rule) in update_rules.RECIPES)


def _of_hook(hookable: Any, hook: Any, *_: Any) -> Section:
    return Section(
        Layer(_kind(hook)), OPTIMIZER, None, type(hook) is chainer.optimizer_hooks.WeightDecay
    )


def _kind(owner: Any) -> str:
    if isinstance(owner, chainer.FunctionAdapter):
        owner = owner.function
    return str(getattr(owner, "_impl_name", getattr(owner, "__name__", type(owner).__name__)))


def _row(
    title: str, width: int, calls: object, parts: list[float], total: float, whole: float = 0
) -> str:
    whole = whole or sum(parts)
    cells = (
        calls,
        *[f"{1e3 * part:.1f}" if part else "" for part in (*parts, whole)],
        f"{whole / total:.1%}",
    )
    return f"{title:<{width}}" + "".join(f"{cell:>10}" for cell in cells)
