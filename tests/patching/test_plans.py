"""A plan repeats a layer's launches on other arrays. It must notice whatever it cannot serve."""

import concurrent.futures
import itertools
import os

import chainer
import chainer.functions as F
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
from chainer_deconv import devices, ops
from chainer_deconv.devices import arenas, drafts
from chainer_deconv.devices.cpu import native
from chainer_deconv.devices.slots import Slot
from chainer_deconv.engine import dispatch, plans, selection
from chainer_deconv.graph import rules
from chainer_deconv.operators.convolution import cpu

SHAPES = (2, 4, 5, 6), (4, 4, 3, 3), (4,), (4,)
everywhere = pytest.mark.parametrize("backend", ["native", "cupy"], indirect=True)


@pytest.fixture
def xp(backend, kernels):
    with chainer_deconv.patch():
        yield backend.xp


def draw(seed, shapes=SHAPES):
    return [np.random.default_rng([seed, i]).standard_normal(s) for i, s in enumerate(shapes)]


def block(x, W, b, gamma):
    mean, variance = x.xp.zeros(4), x.xp.ones(4)
    h = F.convolution_2d(x, W, b, pad=1)
    h = F.batch_normalization(h, gamma, b, running_mean=mean, running_var=variance)
    y = F.deconvolution_nd(F.concat([F.relu(h) + x, h], 2), W, b, 2)
    return y, mean, variance, h.creator.mean, h.creator.var


def passes(arrays, frozen=()):
    inputs = [chainer.Variable(a, requires_grad=i not in frozen) for i, a in enumerate(arrays)]
    y, *others = block(*inputs)
    y.grad = y.array * 0.5
    y.backward()
    return chainer.backends.cuda.to_cpu(
        [y.array, *others, *(x.grad for x in inputs if x.requires_grad)]
    )


def check(found, arrays, frozen=()):
    with chainer_deconv.patch(only=[]), chainer_deconv.using_backend(None):
        wanted = passes(arrays, frozen)
    for result, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(result, expected, 1e-9, 1e-9)


@everywhere
@pytest.mark.parametrize("frozen", [(), (0,), (1, 2)])
def test_a_warm_step_dispatches_nothing(xp, monkeypatch, frozen):
    for _ in range(3):  # The last of them has a thread's context on a GPU.
        passes([*map(xp.asarray, draw(0))], frozen)
    with monkeypatch.context() as warm:
        warm.setattr(dispatch, "run", None)
        found = passes([*map(xp.asarray, draw(1))], frozen)
    check(found, draw(1), frozen)


@everywhere
def test_arrays_that_are_not_aligned_or_come_twice(xp):
    passes([*map(xp.asarray, draw(0))])
    shifted = [xp.asarray(np.append(0, a))[1:].reshape(a.shape) for a in draw(2)]
    for _ in range(3):
        check(passes(shifted), draw(2))
    a, b = map(xp.asarray, arrays := draw(0, [(16,)] * 2))
    F.concat([a, a], 0), F.concat([a, a], 0)
    assert_close(F.concat([b, a], 0).array, np.concatenate(arrays[::-1]))


@everywhere
@pytest.mark.parametrize("dtype", "ef")
def test_numbers_that_follow_a_schedule_share_a_plan(xp, dtype):
    host, counts = np.linspace(-1, 1, 64, dtype=dtype), set()
    x = chainer.Variable(xp.asarray(host))
    for number in 0.1, 0.3, np.float32(0.7), 2:
        found = (F.leaky_relu(x, number) * number).array
        own = host.dtype.type(number)
        assert (
            chainer.backends.cuda.to_cpu(found) == np.where(host < 0, host * own, host) * own
        ).all()
        counts.add(plans.core.count_plans())
    assert counts == {2}


def test_a_list_and_a_crop_plan_once(kernels, monkeypatch):
    x, planned, decoded = chainer.Variable(draw(0, [(2, 3, 20)])[0]), [], rules.decoded
    monkeypatch.setattr(rules, "decoded", lambda *given: planned.append(1) or decoded(*given))
    counts = []
    for _ in range(4):
        x.cleargrad()
        with chainer_deconv.patch():
            F.sum(F.pad(x, [[0, 0], [0, 0], [2, 1]], "edge")[:, :, 1:-1]).backward()
        counts.append(len(planned))
    assert counts[1] == counts[3] > 0


@everywhere
def test_other_threads(xp):
    def work(seed):
        with chainer_deconv.using_backend(None if xp is np else "cupy"):
            return [passes([*map(xp.asarray, draw(seed))]) for _ in range(3)][-1]

    with concurrent.futures.ThreadPoolExecutor(1 if hasattr(xp, "is_emulated") else 4) as pool:
        found = list(pool.map(work, range(4)))
    for seed, results in enumerate(found):
        check(results, draw(seed))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["cupy"], indirect=True)
class TestOnAGpu:
    def test_it_launches_on_the_current_stream(self, xp):
        x = xp.asarray(np.arange(8.0) - 4)
        F.relu(x), F.relu(x)
        with xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            y, graph = F.relu(x), stream.end_capture()
        x[...] = 7
        graph.launch()
        assert y.array.tolist() == [7] * 8

    def test_a_lack_of_memory_is_reported_as_ever(self, xp):
        def refuse(size):
            raise MemoryError

        F.relu(x := xp.ones(8)), F.relu(x)
        with xp.cuda.using_allocator(refuse), pytest.raises(MemoryError, match="more than is free"):
            F.relu(x)

    def test_a_rejected_launch_passes_to_the_next_candidate(self, xp, monkeypatch, caplog):
        caplog.set_level("INFO", "chainer_deconv")
        device, kernel = devices.gpu(0), devices.gpu(0).kernel
        F.relu(xp.ones(8))
        with monkeypatch.context() as faulty:
            faulty.setattr(
                "chainer_deconv.devices.cuda.device._reserve_shared_memory", lambda *_: None
            )
            faulty.setattr(
                device, "kernel", lambda source, name, _=0: kernel(source, name, 1 << 20)
            )
            (x, W), logs = draw(0, SHAPES[:2]), []
            for _ in range(3):
                caplog.clear()
                assert_close(
                    F.convolution_2d(xp.asarray(x), xp.asarray(W)).array,
                    np.einsum(
                        "nchwij,ocij->nohw",
                        np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)),
                        W,
                    ),
                )
                logs.append("the driver rejects the launch" in caplog.text)
        assert logs == [True, False, False]


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    def pooled(length):
        return F.average_pooling_nd(np.broadcast_to(np.float32(1), (1, 1, length)), 2)

    def is_known(length):
        calls = []
        with monkeypatch.context() as spy:
            spy.setattr(rules, "decoded", lambda *given: calls.append(1) or decoded(*given))
            pooled(length)
        return not calls

    decoded = rules.decoded
    with chainer_deconv.patch():
        for length in range(300_000, 300_016):  # Each plan holds 6 MB of tables.
            pooled(10), pooled(length), pooled(length)
        assert is_known(10) and is_known(300_015) and not is_known(300_000)


@pytest.mark.parametrize(
    ("channels", "stride", "lengths"),
    [(8, 1, range(129, 257)), (8, 2, range(131, 257)), (256, 1, range(161, 192))],
)
def test_near_sizes_share_a_ranking_and_no_result_depends_on_their_order(channels, stride, lengths):
    (x, W), found = draw(0, [(2, channels, 256), (channels, channels, 3)]), []
    for order in lengths, lengths[::-1]:
        plans.forget(), selection.select.cache_clear(), cpu._ranked.cache_clear()
        found.append({n: ops.convolution(x[..., :n], W, None, stride, 1) for n in order})
        assert cpu._ranked.cache_info().misses == 1
    for n, y in found[0].items():
        assert y.tobytes() == found[1][n].tobytes()
        stock = chainer.functions.convolution_1d(x[..., :n], W, None, stride, 1)
        np.testing.assert_allclose(y, stock.array, atol=1e-3)


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", list)(0)) < 2, reason="it needs two cores")
def test_a_plan_follows_the_allowed_cores(monkeypatch):
    (x, W), threads, launch = draw(0, [(2, 32, 64, 64), (32, 32, 3, 3)]), [], native.launch
    monkeypatch.setattr(native, "launch", lambda *given: threads.append(given[2]) or launch(*given))
    for _ in range(4):
        ops.convolution(x, W)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        ops.convolution(x, W)
    finally:
        os.sched_setaffinity(0, cores)
    assert len(threads) == 3 and threads[1] > threads[2] == 1


@pytest.mark.parametrize("seed", range(40))
def test_a_slot_has_the_strides_of_numpys_view(seed):
    random = np.random.default_rng(seed)
    whole = np.empty(random.choice([1, 2, 4, 6], 4), "f")
    slot, array = Slot(None, 0, whole.shape, whole.dtype), whole
    for _ in range(4):
        index = tuple(slice(None, None, int(random.choice([1, 1, 2, -1]))) for _ in array.shape)
        order, shape = (
            tuple(random.permutation(array.ndim)),
            (-1, *array.shape[random.integers(1, 3) :], 1),
        )
        view = [
            lambda a, i=index: a[i][None, 0],
            lambda a, o=order: a.transpose(o),
            lambda a, s=shape: a.reshape(s),
        ][random.integers(3)]
        if not np.shares_memory(view(array), whole):
            assert slot.strides_for(view(array).shape) is None
            break
        slot, array = view(slot), view(array)
        steps = [
            [step * (n > 1) for n, step in zip(a.shape, a.strides, strict=True)]
            for a in (slot, array)
        ]
        assert (slot.shape, steps[0], slot.offset) == (
            array.shape,
            steps[1],
            array.ctypes.data - whole.ctypes.data,
        )
        assert (
            slot.taken_from(whole).__array_interface__["data"] == array.__array_interface__["data"]
        )


@pytest.mark.parametrize("seed", range(10))
def test_temporaries_share_memory_only_when_they_are_done_with(seed):
    random = np.random.default_rng(seed)
    sizes = dict(enumerate(random.integers(1, 9000, 30).tolist()))
    uses = [[i, max(i - 1, 0), max(i - int(random.integers(5)), 0)] for i in sizes]
    spare = {result: sizes.pop(result) for result in (12, 29)}
    places, size = arenas.lay_out(sizes, uses, spare, 0)
    assert {block for block, _ in places.values()} > {arenas.ARENA}
    places |= {result: (result, 0) for result in spare}
    for time, (block, end) in itertools.product(range(30), [*spare.items(), (arenas.ARENA, size)]):
        alive = [i for i in range(time + 1) if i in spare or any(i in u for u in uses[time:])]
        spans = sorted(
            (places[i][1], places[i][1] + (sizes | spare)[i])
            for i in alive
            if places[i][0] == block
        )
        assert all(a[1] <= b[0] for a, b in itertools.pairwise([*spans, (end,)]))
    assert size < sum(sizes.values()) / 2


@pytest.mark.parametrize(("kind", "size"), [(drafts.GPU, 2048), (drafts.LIBRARY, 1024)])
def test_branches_share_no_memory_and_take_only_our_kernels(kind, size):
    def launch(kind):
        draft.launches.append(drafts.Launch(kind, None, [draft.empty((1024,), np.dtype("u1"))]))

    draft = drafts.Draft(devices.CPU)
    drafts.within(draft, drafts.side_by_side, [lambda: launch(drafts.GPU), lambda: launch(kind)])
    launch(drafts.GPU)
    assert draft.temporaries([])[1] == size


def test_arrays_of_nearly_one_size_leave_no_gaps():
    sizes = {i: 100_000 + 1000 * (i % 3 == 0) for i in range(12)}
    assert arenas.lay_out(sizes, [[i, i + 1] for i in range(11)], {}, 0)[1] < 2.1 * 100_000
