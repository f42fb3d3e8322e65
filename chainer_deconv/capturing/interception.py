"""While a step is captured, stand between it and what a graph cannot hold, or would freeze."""

import contextlib
import functools
import itertools
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import chainer
import numpy as np

from chainer_deconv.capturing.journal import Journal
from chainer_deconv.capturing.watch import Watch, keep_gradient_in
from chainer_deconv.core.replacing import replace
from chainer_deconv.devices.cuda.recording import Recording
from chainer_deconv.graph.origin import calling_line
from chainer_deconv.graph.quick import QuickNode, gradient_of
from chainer_deconv.patching.update import backpropagate

Stock = Callable[..., Any]

_WATCHED = (
    chainer.Link,
    chainer.Parameter,
    chainer.Optimizer,
    chainer.UpdateRule,
    chainer.optimizer.Hyperparameter,
)
# Those of CuPy's that take numbers.
_METHODS = [
    *(
        f"__{side}{name}__"
        for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
        for side in ("", "r", "i")
    ),
    *[
        "__lt__",
        "__le__",
        "__gt__",
        "__ge__",
        "__getitem__",
        "__setitem__",
        "clip",
        "fill",
        "reshape",
    ],
]
_FUNCTIONS = [
    "arange",
    "clip",
    "divide",
    "full",
    "full_like",
    "linspace",
    "maximum",
    "minimum",
    "multiply",
    "ones",
    "pad",
    "power",
    "roll",
    "rot90",
    "subtract",
    "where",
    "zeros",
]
_one_at_a_time, _local = threading.Lock(), threading.local()


def is_active() -> bool:
    return bool(vars(_local))


@contextlib.contextmanager
def noting_streams(device: Any) -> Iterator[list[str]]:
    """Lists the lines at which this thread turns to another stream. No graph would have that
    work."""
    cuda, thread, lines = device.xp.cuda, threading.get_ident(), list[str]()
    home = cuda.get_current_stream().ptr

    def turn(stock: Stock, stream: Any) -> Any:
        if threading.get_ident() == thread and stream.ptr != home:
            lines.append(calling_line())
        return stock(stream)

    with contextlib.ExitStack() as undo:
        for kind, name in itertools.product(
            (cuda.Stream, cuda.ExternalStream), ("__enter__", "use")
        ):
            undo.callback(replace(kind, name, turn))
        yield lines


@contextlib.contextmanager
def intercepting(recording: Recording, watch: Watch, journal: Journal) -> Iterator[None]:
    cupy = recording.device.xp

    def read(stock: Stock, owner: Any, name: str) -> Any:
        watch.read(owner, name)
        return stock(owner, name)

    def write(stock: Stock, owner: Any, name: str, value: Any) -> Any:
        watch.write(owner, name)
        return stock(owner, name, value)

    def multiply(stock: Stock, *arguments: Any, **named: Any) -> Any:
        """CuPy refuses to capture cuBLAS."""
        if any(isinstance(each, chainer.Variable) for each in arguments):
            return stock(*arguments, **named)
        return recording.computed(stock, *arguments, **named)

    def draw(stock: Stock, state: Any, *arguments: Any, **named: Any) -> Any:
        """So that the numbers are those of a step that is not captured."""
        current = cupy.random.get_random_state
        is_own = state is not current()
        journal.note("a random draw", [arguments, named])
        return recording.computed(
            lambda: stock(state if is_own else current(), *arguments, **named)
        )

    update = functools.partial(_update, recording, watch)
    table: list[tuple[Any, str, Stock]] = [(chainer.GradientMethod, "update", update)]
    for kind in _WATCHED:
        table += (kind, "__getattribute__", read), (kind, "__setattr__", write)
    table += [(cupy, name, multiply) for name in ("dot", "einsum", "matmul", "tensordot")]
    table += [(cupy.ndarray, name, multiply) for name in ("dot", "__matmul__")]
    generator = cupy.random.RandomState
    table += [(generator, name, draw) for name in vars(generator) if not name.startswith("_")]
    for module in random, np.random:
        names = [name for name in module.__all__ if not isinstance(getattr(module, name), type)]
        table += [(module, name, _refuse_draw) for name in names]
    table += [(kind, "apply", journal.noting("")) for kind in (chainer.FunctionNode, QuickNode)]
    for owner, names in (cupy.ndarray, _METHODS), (cupy, _FUNCTIONS):
        table += [
            (owner, name, journal.noting(name.strip("_"))) for name in names if hasattr(owner, name)
        ]
    with _one_at_a_time, watch.surroundings.following_calls(), contextlib.ExitStack() as undo:
        _local.recording = recording
        undo.callback(vars(_local).clear)
        for owner, name, wrapper in table:
            undo.callback(replace(owner, name, _while_capturing(recording, wrapper), rank=1))
        yield


def _while_capturing(recording: Recording, wrapper: Stock) -> Stock:
    def function(stock: Stock, /, *arguments: Any, **named: Any) -> Any:
        if recording.is_capturing and is_active():  # Other threads go on as before.
            return wrapper(stock, *arguments, **named)
        return stock(*arguments, **named)

    return function


def _refuse_draw(stock: Stock, *arguments: Any, **named: Any) -> None:
    raise RuntimeError("a random number that is drawn on the host cannot be captured")


def _update(
    recording: Recording,
    watch: Watch,
    stock: Stock,
    optimizer: Any,
    /,
    lossfun: Any = None,
    *arguments: Any,
    **named: Any,
) -> None:
    """The update runs between graphs, so any rule, hook and schedule stays right."""
    is_dynamic = lossfun is not None and optimizer._loss_scaling_is_dynamic
    if lossfun is not None:
        loss = lossfun(*arguments, **named)
        if is_dynamic:
            full = functools.partial(loss.xp.full, loss.shape, dtype=loss.dtype)
            loss.grad = recording.computed(lambda: full(optimizer._loss_scale))
        backpropagate(optimizer, loss, 1 if is_dynamic else optimizer._loss_scale)
        del loss
    watch.note_before_update(optimizer)
    repeat_writes, gradients = watch.writes(), dict[int, Any]()

    def update() -> None:
        repeat_writes()
        parameters = list(optimizer.target.params())
        arrays = [parameter._data[0] for parameter in parameters]
        for parameter in parameters if is_dynamic else ():
            parameter._loss_scale = parameter._loss_scale and optimizer._loss_scale
        stock(optimizer)
        # The graphs know arrays by their addresses, and an update may have made new ones.
        for parameter, array in zip(parameters, arrays, strict=True):
            if parameter._data[0] is not array:
                array[...] = parameter._data[0]
                parameter._set_array(array, layout_check=False)
            keep_gradient_in(gradients.setdefault(id(parameter), gradient_of(parameter)), parameter)

    recording.between(update)
