"""The quick way to apply Chainer's nodes builds the graph that Chainer would."""

import contextlib
import gc
import subprocess
import sys

import chainer
import chainer.computational_graph
import chainer.functions as F
import numpy as np
import pytest
from chainer.utils.type_check import InvalidType

import chainer_deconv
from chainer_deconv.core.replacing import replace


@pytest.fixture
def slow_calls():
    """Only Chainer's own ``apply`` checks layouts."""
    calls = []
    undo = replace(chainer.FunctionNode, "check_layout_forward", lambda *a: calls.append(a[1]))
    yield calls
    undo()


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


def test_a_call_that_has_passed_its_checks_vouches_only_for_its_like(request):
    checks = []
    spy = replace(
        chainer.FunctionNode,
        "_check_data_type_forward",
        lambda stock, *a: checks.append(1) or stock(*a),
    )
    request.addfinalizer(spy)
    x = np.ones((2, 3, 11))
    with chainer_deconv.patch():
        F.concat([x, x[:1]], 0), F.concat([x + 1, x[1:]], 0)
        assert len(checks) == 1
        for arrays, axis in ([x, x[:1]], 1), ([x, x[:1].astype("f")], 0), ([x, x[:1, :1]], 0):
            for _ in range(2):
                with pytest.raises(InvalidType):
                    F.concat(arrays, axis)


class Counter(chainer.FunctionHook):
    calls = ()

    def backward_postprocess(self, function, inputs, gradients):
        self.calls += ((inputs[0].tolist(), gradients[0].tolist()),)


def test_the_backward_pass_is_the_same(monkeypatch):
    def gradients():
        x = chainer.Variable(np.arange(3.0), grad=np.ones(3))
        h = F.sin(x)
        h.creator_node.add_hook(hook := Counter())
        F.sum(h * x + h).backward(retain_grad=True, loss_scale=4)
        return x.grad.tolist(), h.grad.tolist(), x._loss_scale, hook.calls

    expected, slow_calls = gradients(), []
    monkeypatch.setattr(chainer.variable, "_check_grad_type", lambda *a: slow_calls.append(a[0]))
    with chainer_deconv.patch(only="graph"):
        assert gradients() == expected and not any(slow_calls)


@pytest.mark.parametrize(
    ("gradient", "error"), [(np.ones(2, "f"), TypeError), (np.ones(3), ValueError)]
)
def test_a_gradient_that_does_not_fit_is_refused(gradient, error):
    class Faulty(chainer.FunctionNode):
        def forward(self, inputs):
            return (np.ones(()),)

        def backward(self, *_):
            return (chainer.Variable(gradient),)

    with chainer_deconv.patch(only="graph"), pytest.raises(error, match="data and grad mismatch"):
        Faulty().apply((chainer.Variable(np.ones(2)),))[0].backward()


def test_the_compiled_steps_leak_nothing(kernels):
    link, x = chainer.links.BatchNormalization(3), np.ones((2, 3, 4, 5), "f")
    optimizer = chainer.optimizers.Adam().setup(link)

    def blocks_after(count):
        for _ in range(count):
            optimizer.update(lambda: F.sum(F.relu(h := link(x)) + F.max_pooling_2d(h, 1)))
            with contextlib.suppress(InvalidType):
                F.concat([x, x[0]])
        kernels.clear()
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(link.gamma.node)

    with chainer_deconv.patch():
        (before, *references), (after, *later) = blocks_after(50), blocks_after(300)
    assert after - before < 150 and later == references


@pytest.mark.parametrize("value", [2**70, "é", [1], np.float32(2), np.dtype("f"), {"a": print}])
def test_any_attribute_is_taken(value):
    cycle = {}
    cycle["self"] = cycle
    with chainer_deconv.patch():
        for each in value, cycle, value:
            (node := F.activation.relu.ReLU()).note = each
            assert node.apply([np.array([-1.0, 2.0])])[0].array.tolist() == [0, 2]


def test_without_the_compiled_steps_chainer_takes_its_own():
    program = """if True:
        import sys
        sys.modules["chainer_deconv.devices.cpu._core"] = None
        import chainer, chainer_deconv, chainer_deconv.functions, numpy as np
        with chainer_deconv.patch():
            x, W = chainer.Variable(np.ones((1, 1, 2))), np.ones((1, 1, 2))
            y = chainer_deconv.functions.deconvolution_nd(chainer.functions.relu(x), W)
            chainer.functions.sum(chainer.functions.convolution_1d(y, W)).backward()
        print(x.grad.tolist(), chainer_deconv.engine.plans.core)
    """
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == "[[[3.0, 3.0]]] None\n"
    )
