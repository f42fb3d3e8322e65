"""A trace lists a model's operations, reads no values, and leaves the model as it was."""

import copy
import threading

import chainer
import chainer.functions as F
import chainer.link_hooks
import chainer.links as L
import numpy as np
import pytest

from chainer_deconv.devices import CPU
from chainer_deconv.tracing import Input, Model
from chainer_deconv.tracing.trace import Untraceable

FLOAT = np.dtype("f")


def trace(model, *shapes, **named):
    return Model(model).trace(CPU, *[Input(shape, FLOAT) for shape in shapes], **named)


class Net(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.body = chainer.Sequential(L.Convolution2D(None, 4, 3), L.BatchNormalization(4))
            self.up = L.Deconvolution2D(4, 2, 4, 2).add_hook(
                chainer.link_hooks.SpectralNormalization()
            )

    def forward(self, x, slope=0.2):
        self.last = F.leaky_relu(self.body(x), slope)
        chainer.report({"last": self.last}, self)
        return {"up": self.up(F.dropout(self.last)), "both": [x, self.last]}


def test_an_input_that_no_memory_holds():
    found = trace(Net(), (1, 3, 10**7, 10**7), slope=0.5)
    assert [each.shape[1:3] for each in found.outputs] == [
        (2, 2 * 10**7 - 2),
        (3, 10**7),
        (4, 10**7 - 2),
    ]
    assert found.structure == {"up": None, "both": [None, None]}
    assert [each.origin.link for each in found.steps][:: len(found.steps) - 1] == ["/body/0", "/up"]
    line = Net.forward.__code__.co_firstlineno + 1
    row = next(each for each in str(found).splitlines() if "leaky_relu 0.5" in each)
    assert row.endswith(f"test_tracing.py:{line}")


def test_the_model_stays_as_it_was():
    model, x = Net(), np.ones((2, 3, 6, 6), "f")
    model.body(x)
    before, stock = copy.deepcopy(model), vars(chainer.FunctionNode)["apply"]
    Model(model, train=True).trace_once(CPU, [Input(x.shape, FLOAT)], {})
    assert not hasattr(model, "last") and model.body[1].N == before.body[1].N
    assert (model.up.W_u == before.up.W_u).all()
    assert (model.body[1].avg_var == before.body[1].avg_var).all()
    assert vars(chainer.FunctionNode)["apply"] is stock


def test_another_thread_runs_as_ever():
    link, x, found = L.Linear(2, 2), np.ones((1, 2), "f"), []

    def model(h):
        thread = threading.Thread(target=lambda: found.append(link(x)))
        thread.start()
        thread.join()
        return link(h)

    assert len(trace(model, x.shape).steps) == 1
    assert (found[0].array == link(x).array).all() and found[0].creator


def swallows(x):
    try:
        return x * float(x.array.max())
    except Exception:
        return x


@pytest.mark.parametrize(
    "model",
    [
        swallows,
        lambda x: x * np.asarray(x.array),
        lambda x: x * np.sum(x.array),
        lambda x: x if x.array[0] else -x,
        lambda x: x + (np.ones(2, "f") * x.array),
        lambda x: x.array.fill(0),
        lambda x: x * np.random.rand(),
    ],
)
def test_values_and_host_draws_are_noticed(model):
    with pytest.raises(Untraceable, match=r"test_tracing.py:\d+"):
        trace(model, (2,))


def test_a_state_between_calls_is_noticed():
    with pytest.raises(Untraceable, match="from one call to the next"):
        trace(L.LSTM(2, 2), (1, 2))
