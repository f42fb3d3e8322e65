"""The quick way to apply Chainer's nodes builds the graph that Chainer would."""

import chainer
import chainer.computational_graph
import chainer.functions as F
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

import chainer_deconv


@pytest.fixture
def slow_calls(monkeypatch):
    """Only Chainer's own ``apply`` checks layouts."""
    calls = []
    monkeypatch.setattr(chainer.FunctionNode, "check_layout_forward", lambda *a: calls.append(a[0]))
    return calls


def graph():
    x, W = chainer.Variable(np.arange(6.0).reshape(2, 3)), chainer.Parameter(np.ones((4, 3)))
    first, second = F.split_axis(F.linear(F.sin(x), W), 2, 1)
    loss, facts = F.sum(F.exp(first) * np.ones(2) + second), []
    for node in chainer.computational_graph.build_computational_graph([loss]).nodes:
        own = getattr(node, "requires_grad", None), getattr(node, "data", None) is None
        facts.append(repr((node.label, node.rank, own)))
    loss.backward()
    return sorted(facts), x.grad.tolist(), W.grad.tolist()


def test_the_graph_is_the_same(slow_calls):
    with chainer_deconv.patch(only="graph"):
        found = graph()
    assert not slow_calls
    assert found == graph() and slow_calls


@pytest.mark.parametrize(
    "watcher", [chainer.FunctionHook, lambda: chainer.using_config("debug", True)]
)
def test_whoever_watches_sees_chainer(slow_calls, watcher):
    with chainer_deconv.patch(only="graph"), watcher():
        F.sin(np.ones(2))
    assert len(slow_calls) == 1


def test_type_errors_are_the_same():
    messages = []
    for families in "graph", []:
        with chainer_deconv.patch(only=families), pytest.raises(InvalidType) as caught:
            F.linear(np.ones((2, 3)), np.ones((3, 2)))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
