"""Call a model in test mode, and take its results apart."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chainer

from chainer_deconv.core.dtypes import Array
from chainer_deconv.core.errors import ArgumentError


class Form(NamedTuple):
    """How the results are held: in a tuple, a list or a dict, or, for None, not at all."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()

    @classmethod
    def of(cls, held: Any) -> "Form":
        kind = next((each for each in (tuple, list, dict) if isinstance(held, each)), None)
        return cls(kind, tuple(held if kind is dict else range(len(held)))) if kind else cls()

    def flat(self, held: Any) -> list[Any]:
        return [held[key] for key in self.keys] if self.kind else [held]

    def held(self, items: Sequence[Any]) -> Any:
        if self.kind is None:
            return items[0]
        return self.kind(zip(self.keys, items, strict=True) if self.kind is dict else items)


@dataclasses.dataclass
class Runner:
    model: Callable[[chainer.Variable], Any]
    home: Any  # Chainer's device for the input
    form: Form = dataclasses.field(default_factory=Form)  # of the last call's results

    def __call__(self, array: Array, graph: bool = False) -> list[chainer.Variable]:
        """The input, and then the results."""
        device = self.model.device if isinstance(self.model, chainer.Link) else self.home
        with (
            chainer.using_config("train", False),
            chainer.using_config("use_static_graph", False),
            chainer.using_config("enable_backprop", graph),
            chainer.using_device(device),
        ):
            held = self.model(x := chainer.Variable(device.send(array), requires_grad=False))
        self.form = Form.of(held)
        results = self.form.flat(held)
        for each in results or [held]:
            if not isinstance(each, (chainer.Variable, *chainer.get_array_types())):
                raise ArgumentError(
                    f"the model gives a {type(each).__name__}: must be a variable, or a tuple, "
                    "list or dict of variables"
                )
        return [x, *map(chainer.as_variable, results)]
