"""A frozen model gives what the model gives in test mode."""

import functools
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
import random_models
from reference import assert_close

from chainer_deconv import freezing, frozen
from chainer_deconv.devices import arenas, drafts
from chainer_deconv.engine import plans


def decoder():
    norm = L.BatchNormalization(8, initial_avg_var=2)
    return chainer.Sequential(
        L.Convolution2D(3, 8, 3, pad=1), norm, F.relu, L.Deconvolution2D(8, 3, 4, 2, 1)
    )


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f")


def expected(model, *arguments, **named):
    with chainer.using_config("train", False):
        return model(*arguments, **named).array


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_models(backend, seed):
    outcome = random_models.check_frozen(seed, backend.chainer_device)
    assert outcome in ("right", "refused")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cupy"], indirect=True)
def test_the_inner_kernels_become_one_graph(backend, monkeypatch):
    made, graph_of = [], backend.device.graph_of
    monkeypatch.setattr(backend.device, "graph_of", lambda work: made.append(1) or graph_of(work))
    layers = [L.Convolution1D(2, 2, 3, pad=1) for _ in range(7)]
    model = lambda x: functools.reduce(lambda h, layer: F.tanh(layer(h) + h), layers, x)  # noqa: E731
    inputs = [sample(1, 2, 9) + shift for shift in range(7)]
    wanted, net = [expected(model, x) for x in inputs], frozen(model)
    chainer.ChainList(*layers).to_device(0)
    for y, want in zip([*map(net, backend.send(*inputs))], wanted, strict=True):
        assert_close(y, want)
    assert 1 <= len(made) <= 2


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("backend", ["cupy"], indirect=True)
def test_threads_with_their_own_streams_share_the_arranged_weights(backend):
    model = chainer.Sequential(*[L.Convolution2D(32, 32, 3, pad=1) for _ in range(7)])
    inputs = [sample(1, 32, 8 + i % 2, 8) * (1 + i) for i in range(60)]
    wanted, net = [expected(model, x) for x in inputs], frozen(model.to_device(0))
    streams = lambda: backend.xp.cuda.Stream(non_blocking=True).use()  # noqa: E731
    with ThreadPoolExecutor(3, initializer=streams) as pool:
        found = [*pool.map(lambda x: net(backend.xp.asarray(x)).get(), inputs)]
    for y, want in zip(found, wanted, strict=True):
        assert np.linalg.norm(y - want) < 1e-4 * np.linalg.norm(want)
    assert all(s.operation.store.kept for p in net._programs._made.values() for s in p.trace.steps)


@pytest.mark.parametrize("depth", [3, 4, 9])
@pytest.mark.parametrize("between", [F.relu, lambda h: F.cumsum(h, 2)], ids=["ours", "foreign"])
@pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)
def test_a_result_lends_its_memory_until_it_is_written(backend, monkeypatch, depth, between):
    found = []
    monkeypatch.setattr(plans, "LEAST_LENT_ON_A_GPU", 0)
    monkeypatch.setattr(
        drafts, "lay_out", lambda *given: found.append(arenas.lay_out(*given)) or found[-1]
    )
    layers = [L.Convolution1D(4, 4, 3, pad=1) for _ in range(depth)]
    model = chainer.Sequential(layers[0], between, *layers[1:])
    inputs = [sample(1, 4, 1024) * scale for scale in range(1, 7)]
    wanted, net = [expected(model, x) for x in inputs], frozen(model)
    model.to_device(backend.chainer_device)
    for y, want in zip([*map(net, backend.send(*inputs))], wanted, strict=True):
        assert_close(y, want)
    places, size = found[-1]
    assert {block for block, _ in places.values()} > {arenas.ARENA}
    if backend.device.is_host:  # A GPU's kernels also have their workspace there.
        assert size == inputs[0].nbytes


def test_arguments_and_results_keep_their_structure():
    def model(x, pair, *, scale, mode="sum"):
        y = x * scale + pair[1] if mode == "sum" else x * pair[0]
        return {"y": y, "again": (y, x)}

    net, x = frozen(model), sample(3)
    for scale, mode in (2, "sum"), (3, "sum"), (3, "product"), (2, "sum"), (2, "sum"):
        found = net(chainer.Variable(x), [x + 1, x + 2], scale=scale, mode=mode)
        assert_close(found["y"], model(x, [x + 1, x + 2], scale=scale, mode=mode)["y"])
        arrays = [x, found["y"], *found["again"]]
        assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    with pytest.raises(ValueError, match="an argument is a set"):
        net(x, {1}, scale=1)


def test_results_are_the_callers_and_inputs_stay():
    model, inputs = decoder(), [sample(1, 3, 6, 6) + i for i in range(5)]
    net, copies = frozen(model), [each.copy() for each in inputs]
    for y, x, copy in zip([*map(net, inputs)], inputs, copies, strict=True):
        assert_close(y, expected(model, copy))
        assert (x == copy).all()


@pytest.mark.parametrize("wrap", [lambda link: link, lambda link: lambda x: link(x) * link[0].b[0]])
def test_it_keeps_the_weights_of_its_first_call(wrap):
    link, small, large = decoder(), sample(1, 3, 4, 4), sample(2, 3, 9, 7)
    link[0].b.array += 1
    net, wanted = frozen(model := wrap(link)), expected(model, large)
    net(small)
    for each in *[p.array for p in link.params()], link[1].avg_mean:
        each += 1
    assert_close(net(large), wanted)
    assert_close(frozen(model)(large), expected(model, large))


def test_the_window_rule_for_nan():
    model, x = decoder(), sample(1, 3, 20, 20)
    x[0, 0, 3, 4], net = np.nan, frozen(model)
    for _ in range(3):
        assert (np.isnan(net(x)) == np.isnan(expected(model, x))).all()


class Sorted(chainer.FunctionNode):
    def forward(self, inputs):
        return (np.sort(inputs[0]),)


def test_an_unknown_function_runs_through_chainer():
    inner, x = decoder(), sample(1, 3, 5, 5)
    net = frozen(model := lambda x: inner(Sorted().apply((x * 2,))[0]))
    for shift in range(4):
        assert_close(net(x + shift), expected(model, chainer.Variable(x + shift)))
    steps = net.explain(x).splitlines()
    assert "Chainer, since it is the program's own" in steps[2]
    assert "convolution 3x3 + batch norm + relu" in steps[3]


def test_functions_that_make_no_node():
    net = frozen(lambda x: F.floor(x) + F.ceil(x) * F.sign(x) + F.fix(x))
    assert [net(np.float32([x])).item() for x in (1.5, -1.5, 2.5)] == [4, -2, 7]


def test_floor_division():
    assert frozen(lambda x: x // 2 + 7 // x)(np.float32([3])) == 3


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (5, 3), (40, 300)])
def test_layer_normalisation_runs_on_our_kernels(shape, dtype):
    arrays = [each.astype(dtype) for each in (sample(*shape), *sample(2, shape[1]))]
    net = frozen(F.layer_normalization)
    wanted = F.layer_normalization(*[each.astype("d") for each in arrays]).array
    np.testing.assert_allclose(net(*arrays), wanted, atol=40 * np.finfo(dtype).eps)
    assert "Chainer" not in net.explain(*arrays)


@pytest.mark.parametrize("differentiate", [lambda y: y.backward(), lambda y: chainer.grad([y], [])])
def test_a_model_that_takes_gradients_is_refused(differentiate):
    layer = L.Linear(2, 2)

    def model(x):
        with chainer.force_backprop_mode():
            differentiate(F.sum(layer(x)))
        return x * layer.b.grad

    with pytest.raises(ValueError, match=r"differentiates.*test_frozen.py:\d+"):
        frozen(model)(sample(1, 2))


def test_a_frozen_model_within_another_keeps_its_weights():
    inner, x = frozen(model := decoder()), sample(1, 3, 6, 7)
    wanted = np.hstack([inner(x * 2)[:, 1:], inner(x)])
    model[0].W.array[...] = 0
    assert_close(frozen(lambda x: F.concat([inner(x * 2)[:, 1:], inner(x)]))(x), wanted)


def test_a_method_that_the_program_has_replaced_runs(monkeypatch):
    monkeypatch.setattr(F.activation.relu.ReLU, "forward_cpu", lambda _, inputs: (inputs[0] * 7,))
    assert frozen(F.relu)(np.float32([-1])) == -7


def test_chainers_random_functions_draw_anew():
    net, x = (
        frozen(lambda x: F.gaussian(x, x) + F.gaussian(np.zeros(9, "f"), np.zeros(9, "f"))),
        np.full(9, -99, "f"),
    )
    assert len({net(x).tobytes() for _ in range(5)}) == 5


def test_host_draws_are_refused_with_the_line_and_the_cure():
    with pytest.raises(ValueError, match=r"cannot be frozen.*test_frozen.py:\d+.*Pass them in"):
        frozen(lambda x: x + np.random.rand(2).astype("f"))(sample(2))


def test_threads():
    model, inputs = decoder(), [sample(1, 3, 8 + i % 3, 8) + i for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(frozen(model), inputs)]
    for x, y in zip(inputs, found, strict=True):
        assert_close(y, expected(model, x))


def test_it_is_sent_with_its_weights():
    model, x = decoder(), sample(1, 3, 6, 6)
    net = frozen(model)
    wanted = net(x)
    model[0].W.array += 1
    assert_close(pickle.loads(pickle.dumps(net))(x), wanted)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork():
    net, x = frozen(decoder()), sample(1, 3, 64, 64)
    *_, wanted = (net(x) for _ in range(3))
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_close(net(x), wanted))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_all_sizes_share_the_folded_weights():
    net = frozen(decoder())
    for size in 4, 5, 6:
        net(sample(1, 3, size, size))
    first_steps = [each.trace.steps[0] for each in net._programs._made.values()]
    assert len({(id(each.inputs[1].array), id(each.operation.store)) for each in first_steps}) == 1


def test_only_recent_sizes_are_kept(monkeypatch):
    monkeypatch.setattr(freezing, "MOST_PROGRAMS", 2)
    traced = []
    net = frozen(lambda x: traced.append(len(x)) or -x)
    for size in 1, 2, 1, 3, 1, 2:
        net(sample(size))
    assert traced == [1, 1, 2, 3, 2]
