"""The weights of an exported model: their values, their names and their place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import chainer
from chainer.link_hooks import SpectralNormalization
from onnx_chainer import onnx_helper

from chainer_deconv.core.replacing import replace
from chainer_deconv.graph.checks import array_of


@contextlib.contextmanager
def normalized_once() -> Iterator[None]:
    """An export poses as a recomputation, for which spectral norm takes an earlier call's
    vector."""

    def normalize(stock: Any, *arguments: Any) -> Any:
        with (
            chainer.using_config("in_recomputing", False),
            chainer.using_config("train", False),
        ):
            (W := stock(*arguments)).unchain()
        return W

    undo = replace(SpectralNormalization, "normalize_weight", normalize)
    try:
        yield
    finally:
        undo()


class Names(chainer.LinkHook):
    """Chainer names only the model's own parameters by their paths. This names links' other
    arrays."""

    name = __name__

    def __init__(self) -> None:
        self.path, self.found = list[str](), dict[int, tuple[Any, str]]()

    def forward_preprocess(self, call: Any) -> None:
        self.path.append(f"/{call.link.name}" if call.link.name else "")

    def forward_postprocess(self, call: Any) -> None:
        for name in (*call.link._params, *call.link._persistent):
            array, path = array_of(getattr(call.link, name)), "".join([*self.path, "/", name])
            self.found.setdefault(id(array), (array, onnx_helper.cleanse_param_name(path)))
        self.path.pop()

    def rename(self, graph: Any, context: Any) -> None:
        taken, new = {each.name for each in graph.initializer}, dict[str, str]()
        loose = [
            *context.implicit_inputs.items(),
            *[(context.get_name(a), a) for a in context.parameters],
        ]
        for old, each in loose:
            _, name = self.found.get(id(array_of(each)), (None, old))
            if not old.startswith("param_") and name not in taken:
                taken.add(new.setdefault(old, name))
        for each in (*graph.initializer, *graph.input):
            each.name = new.get(each.name, each.name)
        for node in graph.node:
            node.input[:] = [new.get(name, name) for name in node.input]


def keep_inside(graph: Any) -> None:
    """A runtime may not fold a weight that is also an input, and warns of one that is unused."""
    weights = {each.name for each in graph.initializer}
    unused = weights - {name for node in graph.node for name in node.input}
    unused -= {each.name for each in graph.output}
    for items, gone in (graph.input, weights), (graph.initializer, unused):
        for index in reversed(range(len(items))):
            if items[index].name in gone:
                del items[index]
