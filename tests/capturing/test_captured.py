"""A captured step does what the step would do, or says why it cannot."""

import collections
import contextlib
import functools
import gc
import inspect
import io
import itertools
import random
import re
import types
import weakref

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import optimizer_hooks, optimizers, serializers, training
from reference import assert_close

import chainer_deconv
from chainer_deconv import captured, capturing, devices
from chainer_deconv.devices.cuda.recording import Recording

gpu = pytest.mark.gpu


@pytest.fixture
def xp(kernels, monkeypatch):
    monkeypatch.setattr(capturing, "CHECK_AFTER", np.inf)
    with chainer_deconv.patch(), chainer.using_config("cudnn_deterministic", True):
        yield devices.gpu(0).xp


class Segmenter(chainer.Chain):
    runs = 0  # of its Python

    def __init__(self):
        super().__init__()
        self.ratio = 0.2
        with self.init_scope():
            self.norm, self.mix = L.BatchNormalization(2), L.Linear(8, 8)
            self.grow, self.unused = L.Deconvolution2D(2, 2, 2, 2), L.Bias(shape=2)

    def scores(self, x):
        Segmenter.runs += 1
        h = F.dropout(F.relu(self.norm(F.max_pooling_2d(x, 2))), self.ratio)
        noise = self.xp.random.normal(0, 0.1, h.shape, "f").astype(h.dtype)
        return self.grow(self.mix(h).reshape(h.shape) + noise)

    def forward(self, x, t):
        self.loss = F.softmax_cross_entropy(self.scores(x), t)
        chainer.report({"loss": self.loss}, self)
        return self.loss


def start(xp, make=optimizers.Adam):
    np.random.seed(0), xp.random.seed(0)
    Segmenter.runs = 0
    optimizer = make().setup(Segmenter().to_device(0))
    optimizer.add_hook(optimizer_hooks.WeightDecay(1e-2))
    return optimizer


def batch(xp, seed, size=3):
    x = np.random.default_rng(seed).standard_normal((size, 2, 4, 4)).astype(chainer.get_dtype())
    return xp.asarray(x), xp.asarray((x[:, 0] > 0).astype("i"))


def state(*optimizers):
    serializer = serializers.DictionarySerializer()
    for i, each in enumerate(optimizers):
        serializer[f"optimizer{i}"].save(each), serializer[f"model{i}"].save(each.target)
    return {name: np.array(value) for name, value in serializer.target.items()}


def both_ways(program):
    """It takes `captured`, or something that changes nothing. Returns the runs when captured."""
    wanted, found = program(lambda function: function), program(captured)
    np.testing.assert_equal(found, wanted)
    return Segmenter.runs


def test_on_numpy_it_just_calls():
    x, calls = chainer.Variable(np.ones(2)), []
    step = captured(lambda x: calls.append(1) or x * x)
    assert [step(x).creator.label for _ in range(5)] == ["_ * _"] * 5 and len(calls) == 5


def test_bad_arguments():
    with pytest.raises(ValueError, match="function=3: must be callable"):
        captured(3)
    with pytest.raises(ValueError, match="needs an array or a variable"):
        captured(lambda size: size)(3)


@gpu
@pytest.mark.parametrize(("make", "steps"), [(optimizers.Adam, 100), (optimizers.MomentumSGD, 20)])
def test_training_with_a_schedule_and_a_snapshot(xp, make, steps):
    def program(wrap):
        optimizer, file, losses = start(xp, make), io.BytesIO(), []
        step = wrap(lambda x, t: optimizer.update(optimizer.target, x, t))
        for i in range(steps):
            optimizer.hyperparam.alpha = optimizer.hyperparam.lr = 0.02 * 0.98**i
            if i == steps // 2:
                np.savez(file, **state(optimizer))
            for owner, path in [(optimizer, "optimizer0/"), (optimizer.target, "model0/")]:
                if i == steps * 3 // 4 and not file.seek(0):
                    serializers.load_npz(file, owner, path)
            step(*batch(xp, i, 2 if i % 5 == 4 else 3))
            losses.append(float(optimizer.target.loss.array))
        assert steps < 100 or np.mean(losses[-5:]) < np.mean(losses[:5])
        return state(optimizer), losses

    assert both_ways(program) == 8


@gpu
def test_the_gradients_of_a_layer_run_side_by_side(monkeypatch):
    def program(wrap):
        optimizer = start(devices.gpu(0).xp)
        step = wrap(lambda x, t: optimizer.update(optimizer.target, x, t))
        for i in range(6):
            step(*batch(devices.gpu(0).xp, i))
        return state(optimizer)

    entered, branch = [], Recording.branch
    monkeypatch.setattr(
        Recording, "branch", lambda *given: entered.append(given[1]) or branch(*given)
    )
    with chainer_deconv.patch(), chainer.using_config("cudnn_deterministic", True):
        both_ways(program)
    assert entered[:4] == [0, 1, 2, -1]


@gpu
@pytest.mark.parametrize("scale", [None, 64])
def test_master_weights_and_loss_scaling(xp, scale):
    def program(wrap):
        with chainer.using_config("dtype", chainer.mixed16):
            optimizer = start(xp)
            optimizer.use_fp32_update(), optimizer.loss_scaling(scale=scale)
            step = wrap(optimizer.update)
            for i in range(8):
                x, t = batch(xp, i)
                overflows = i == 5 and scale is None
                with pytest.warns(UserWarning) if overflows else contextlib.nullcontext():
                    step(optimizer.target, x * (np.inf if overflows else 1), t)
        return state(optimizer), optimizer._loss_scale

    assert both_ways(program) == 4


@gpu
def test_two_optimizers_and_gradients_that_add_up(xp):
    def program(wrap):
        first, second = start(xp), start(xp, optimizers.SGD)

        @wrap
        def step(x, t):
            first.update(second.target, first.target.scores(x), t)
            second.target(x, t).backward()  # It adds to what the line above has left.
            second.update()

        for i in range(9):
            step(*batch(xp, i))
            if i == 4:
                second.target.mix.W.grad = second.target.mix.W.grad * 0.5
        return state(first, second)

    assert both_ways(program) == 12


CHANGES = {
    "moved": lambda model: model.to_device(-1).to_device(0),
    "new array": lambda model: setattr(model.grow.W, "array", model.grow.W.array * 2),
    "new average": lambda model: setattr(model.norm, "avg_mean", model.norm.avg_mean + 1),
    "new link": lambda model: setattr(model, "mix", L.Linear(8, 8).to_device(0)),
    "attribute": lambda model: setattr(model, "ratio", 0.6),
    "decay": lambda model: setattr(model.norm, "decay", 0.5),
}


@gpu
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_is_captured_anew(xp, change):
    def program(wrap):
        optimizer, found = start(xp), []
        step = wrap(optimizer.target.scores)
        for i in range(10):
            if i == 5:
                CHANGES[change](optimizer.target)
            found.append(step(batch(xp, i)[0]))
        return [each.array.get() for each in found], state(optimizer)

    assert both_ways(program) == 8


@gpu
def test_training_and_evaluation_in_turn(xp):
    def program(wrap):
        model, found = start(xp).target, []
        step = wrap(model)
        for i in range(12):
            with chainer.using_config("train", i % 2 == 0):
                found.append(step(*batch(xp, i)))
        return [float(each.array) for each in found]

    assert both_ways(program) == 8


@gpu
def test_numbers_among_the_arguments_and_in_the_closure(xp):
    step = captured(lambda x, *, shift: {"y": [x * factor + shift], "name": "y"})
    for factor, shift in [(2, 0)] * 4 + [(3, 0)] * 4 + [(3, 1)] * 4:
        found = step(xp.ones(1), shift=shift)
        assert (found["y"][0].item(), found["name"]) == (factor + shift, "y")


@gpu
def test_what_changes_in_every_call_is_not_frozen(xp):
    def program(wrap):
        norm = L.BatchNormalization(2).to_device(0)
        step = wrap(lambda x: norm(x, finetune=True))
        for i in range(20):
            step(batch(xp, i)[0])
        return norm.N, norm.avg_var.get()

    with pytest.warns(RuntimeWarning, match=r"because BatchNormalization\.N changes") as caught:
        both_ways(program)
    assert len(caught) == 1


@gpu
def test_arguments_that_are_no_arrays(xp, monkeypatch):
    model, step = start(xp).target, captured(lambda function, x: function(x))
    for i in range(5):
        step(model.scores, batch(xp, i)[0])
    assert Segmenter.runs == 4
    monkeypatch.setattr(capturing, "MOST_KEYS", 3)
    with pytest.warns(RuntimeWarning, match="keep changing"):
        for i in range(5):
            assert step(lambda x, i=i: x + i, xp.zeros(1)).item() == i


@gpu
def test_in_a_trainer(xp, tmp_path):
    def program(wrap):
        optimizer, (x, t) = start(xp), batch(np, 0, 8)
        optimizer.update = wrap(optimizer.update)
        samples = chainer.iterators.SerialIterator([*zip(x, t, strict=True)], 2)
        updater = training.StandardUpdater(samples, optimizer, device=0)
        trainer = training.Trainer(updater, (3, "epoch"), str(tmp_path))
        trainer.extend(log := training.extensions.LogReport(trigger=(2, "iteration")))
        trainer.extend(training.extensions.ExponentialShift("alpha", 0.9))
        trainer.run()
        return [entry["main/loss"] for entry in log.log], state(optimizer)

    assert both_ways(program) == 4


@gpu
def test_arguments_that_are_written_to_or_get_gradients(xp):
    @captured
    def step(x, counts):
        counts += 1
        F.mean_squared_error(x, counts * 0).backward()

    counts = xp.zeros(2)
    for i in range(6):
        step(x := chainer.Variable(xp.full(2, float(i))), counts)
        assert (x.grad.tolist(), counts.tolist()) == ([i, i], [i + 1] * 2)
    with pytest.raises(ValueError, match="no gradient could reach"):
        step(x * x, counts)


@gpu
def test_no_gradient_passes_through_a_result_unnoticed(xp):
    step = captured(start(xp).target)
    for i in range(4):
        with pytest.raises(RuntimeError, match=r"call backward\(\) or the optimizer within"):
            step(*batch(xp, i)).backward()


FAULTS = {
    "read": lambda loss: float(loss.array),
    "sent": lambda loss: loss.xp.asarray(np.ones(3)),
    "drawn": lambda loss: np.random.rand(),
}


@gpu
@pytest.mark.parametrize("fault", FAULTS)
def test_what_cannot_be_captured(xp, fault):
    optimizer, stock = start(xp), dict(vars(chainer.Link))

    def loss_of(x, t):
        FAULTS[fault](loss := optimizer.target(x, t))
        return loss

    step = captured(lambda x, t: optimizer.update(loss_of, x, t))
    step(*batch(xp, 0)), step(*batch(xp, 1))
    before, loss = state(optimizer), float(optimizer.target.loss.array)
    line = re.escape(f"{__file__}:{inspect.getsourcelines(FAULTS[fault])[1]}")
    with pytest.raises(RuntimeError, match=f"{line} cannot be captured"):
        step(*batch(xp, 2))
    assert dict(vars(chainer.Link)) == stock and float(optimizer.target.loss.array) == loss
    assert optimizer.t == 2
    assert_close(optimizer.target.grow.W.array, before["model0/grow/W"], 1e-30)
    optimizer.update(loss_of, *batch(xp, 2))
    assert all(np.isfinite(each).all() for each in state(optimizer).values())


@gpu
def test_it_keeps_few_graphs_and_owns_what_they_use(xp, monkeypatch):
    steps, make = weakref.WeakSet(), capturing.Step
    monkeypatch.setattr(capturing, "Step", lambda *given: steps.add(s := make(*given)) or s)
    step = captured(lambda x: F.average_pooling_2d(x, 2))
    for size in range(1, 13):
        for _ in range(3):
            step(xp.ones((1, 1, 2, 2 * size), "f"))
    assert len(steps) == capturing.MOST_STEPS
    chainer_deconv.engine.selection.select.cache_clear(), gc.collect()
    spoilers = [xp.full(size, -1, "i") for size in range(1, 40)]
    assert step(xp.full((1, 1, 2, 24), 3, "f")).array.tolist() == [[[[3] * 12]]] and spoilers


SCALE = 1.0
GENERATORS = {
    "generator": lambda: functools.partial(np.random.default_rng(0).beta, 2, 2),
    "state": lambda: np.random.RandomState(0).rand,
    "python": lambda: random.Random(0).random,
    "counter": lambda: itertools.count().__next__,
}


def results(step, xp, between=lambda i: None, count=10):
    return [(between(i), float(step(xp.ones(1))[0]))[1] for i in range(count)]


@gpu
@pytest.mark.filterwarnings("ignore:Adam.lr")
@pytest.mark.parametrize("name", ["t", "lr"])
def test_what_an_update_changes_is_read_anew(xp, name):
    def program(wrap):
        optimizer = start(xp)
        step = wrap(
            lambda x: optimizer.update(optimizer.target, *given) or x * getattr(optimizer, name)
        )
        return results(step, xp, count=20)

    given = batch(xp, 0)
    with pytest.warns(RuntimeWarning, match=r"Adam\.t changes"):
        both_ways(program)


@gpu
@pytest.mark.parametrize(
    "use", [lambda x, n: x * n, lambda x, n: (chainer.Variable(x) + n).array, lambda x, n: [n]]
)
@pytest.mark.parametrize("name", GENERATORS)
def test_numbers_from_the_host_are_never_replayed(xp, name, use):
    def program(wrap):
        draw = GENERATORS[name]()
        return results(wrap(lambda x: use(x, draw())), xp, count=20)

    with pytest.warns(
        RuntimeWarning, match=r"generator draw changes|at \S+test_captured.py:\d+ differs"
    ):
        both_ways(program)


@gpu
@pytest.mark.parametrize("is_cleared", [True, False])
def test_an_arguments_gradient(xp, is_cleared):
    def program(wrap):
        @wrap
        def step(x):
            Segmenter.runs += 1
            if is_cleared:
                x.cleargrad()
            F.mean_squared_error(x, xp.zeros(1)).backward()

        x, Segmenter.runs = chainer.Variable(xp.ones(1)), 0
        return [step(x) or x.grad.item() for _ in range(9)]

    assert both_ways(program) == 5


@gpu
@pytest.mark.parametrize("place", ["global", "class", "array"])
def test_changes_in_the_surroundings(xp, monkeypatch, place):
    class Scaler(chainer.Link):
        factor = 1.0

        def forward(self, x):
            Segmenter.runs += 1
            return sum(x * SCALE * self.factor * float(each) for each in self.table)

    def program(wrap):
        link, Segmenter.runs = Scaler(), 0
        link.table = np.ones(1)

        def change(i):
            value = 1.0 + (i >= 6)
            {
                "global": lambda: monkeypatch.setitem(globals(), "SCALE", value),
                "class": lambda: setattr(Scaler, "factor", value),
                "array": lambda: link.table.fill(value),
            }[place]()

        return results(wrap(link), xp, change, 12)

    assert both_ways(program) == 8


@gpu
def test_a_change_that_nothing_watches_is_found_by_the_next_check(xp, monkeypatch):
    hidden, now = collections.deque([1.0]), [0.0]
    monkeypatch.setattr(capturing, "CHECK_AFTER", 60)
    monkeypatch.setattr(capturing, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    step = captured(lambda x: now.__setitem__(0, now[0] + 1) or x * hidden[0])
    results(step, xp)
    hidden[0], now[0] = 2.0, now[0] + 60
    with pytest.warns(RuntimeWarning, match=r"mul at \S+test_captured.py:\d+ has changed"):
        assert results(step, xp) == [2] * 10


@gpu
def test_work_on_another_stream(xp):
    def program(wrap):
        other, total = xp.cuda.Stream(), xp.zeros(1)

        def step(x):
            with other:
                total.__iadd__(1)
            other.synchronize()
            return x * total

        return results(wrap(step), xp)

    with pytest.warns(RuntimeWarning, match=r"test_captured.py:\d+ works on another stream"):
        both_ways(program)


@gpu
def test_a_stream_that_the_caller_uses(xp):
    step, stream = captured(lambda x: F.relu(x * 2).array), xp.cuda.Stream()
    stream.use()
    try:
        assert [step(xp.full(1, float(i))).item() for i in range(8)] == [*range(0, 16, 2)]
        assert xp.cuda.get_current_stream() is stream
    finally:
        xp.cuda.Stream.null.use()


@gpu
def test_many_products_reuse_their_memory(xp):
    W = xp.asarray(np.eye(64))
    step = captured(
        lambda x: functools.reduce(lambda h, _: F.relu(h.dot(W) + 1).array, range(30), x)
    )
    for i in range(6):
        x = xp.full((64, 64), float(i))
        assert step(x).max().item() == i + 30
    (entry,) = inspect.getclosurevars(step).nonlocals["steps"].entries.values()
    assert entry.step.replays == 2 and sum(map(len, entry.step.recording._blocks)) <= 5 * x.nbytes
