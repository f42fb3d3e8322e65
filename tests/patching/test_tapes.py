"""From its third call on a GPU, a layer is a tape. It must notice whatever it cannot repeat."""

import concurrent.futures
import weakref

import chainer
import chainer.functions as F
import numpy as np
import pytest
from reference import assert_close

import chainer_deconv
from chainer_deconv import devices
from chainer_deconv.devices.cuda import tapes
from chainer_deconv.graph.compiled import steps

pytestmark = pytest.mark.gpu
SHAPES = (2, 4, 5, 6), (4, 4, 3, 3), (4,), (4,)


@pytest.fixture
def cupy(kernels):
    with chainer_deconv.patch(), chainer_deconv.using_backend("cupy"):  # cuDNN is not taped.
        yield devices.gpu(0).xp


def draw(seed, shapes=SHAPES):
    return [np.random.default_rng([seed, i]).standard_normal(s) for i, s in enumerate(shapes)]


def block(x, W, b, gamma):
    mean, variance = x.xp.zeros(4), x.xp.ones(4)
    h = F.convolution_2d(x, W, b, pad=1)
    h = F.batch_normalization(h, gamma, b, running_mean=mean, running_var=variance)
    y = F.deconvolution_nd(F.concat([F.relu(h) + x, h], 2), W, b, 2)
    return y, mean, variance, h.creator.mean, h.creator.var


def passes(layer, arrays, frozen=()):
    inputs = [chainer.Variable(a, requires_grad=i not in frozen) for i, a in enumerate(arrays)]
    y, *others = layer(*inputs)
    y.grad = y.array * 0.5
    y.backward()
    found = [y.array, *others, *(x.grad for x in inputs if x.requires_grad)]
    return chainer.backends.cuda.to_cpu(found)


def check(found, layer, arrays, frozen=()):
    """Chainer's own steps and kernels give the answer."""
    with chainer.using_config("debug", True), chainer_deconv.using_backend("numpy"):
        wanted = passes(layer, arrays, frozen)
    for result, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(result, expected, 1e-9, 1e-9)


def warm_up(cupy, layer=block, shapes=SHAPES, frozen=()):
    for seed in range(2):
        passes(layer, [*map(cupy.asarray, draw(seed, shapes))], frozen)


@pytest.mark.parametrize("frozen", [(), (0,), (1, 2)])
def test_a_warm_step_dispatches_nothing(cupy, kernels, frozen):
    warm_up(cupy, frozen=frozen)
    for seed in 2, 3:
        kernels.clear()
        found = passes(block, [*map(cupy.asarray, draw(seed))], frozen)
        assert not kernels
        check(found, block, draw(seed), frozen)


def test_an_array_that_is_not_aligned(cupy):
    warm_up(cupy)
    shifted = [cupy.asarray(np.append(0, a))[1:].reshape(a.shape) for a in draw(2)]
    check(passes(block, shifted), block, draw(2))


@pytest.mark.parametrize("is_traced_twice", [True, False])
def test_one_array_twice(cupy, is_traced_twice):
    a, b = map(cupy.asarray, arrays := draw(0, SHAPES[2:]))
    for _ in range(3):
        F.concat([a, a if is_traced_twice else b], 0)
    assert_close(F.concat([b, a], 0).array, np.concatenate(arrays[::-1]))
    assert_close(F.concat([b, b], 0).array, np.tile(arrays[1], 2))


def test_work_of_another_library_is_not_left_out(cupy, monkeypatch):
    """Without kernels of our own, a convolution runs on CuPy's."""
    from chainer_deconv.operators.convolution import OPERATOR

    def layer(x, W, b):
        return (F.convolution_2d(F.pad(x, 1, "constant", constant_values=2)[1:-1, 1:-1], W, b),)

    monkeypatch.setitem(OPERATOR.modules, "cupy", "columns")
    warm_up(cupy, layer, shapes := ((2, 3, 4, 5), (2, 3, 2, 2), (2,)))
    check(passes(layer, [*map(cupy.asarray, draw(2, shapes))]), layer, draw(2, shapes))


def test_other_threads(cupy):
    def work(seed):
        return [passes(block, [*map(cupy.asarray, draw(seed))]) for _ in range(3)][-1]

    warm_up(cupy)
    threads = 1 if hasattr(cupy, "is_emulated") else 4
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        found = list(pool.map(work, range(4)))
    for seed, results in enumerate(found):
        check(results, block, draw(seed))


def test_it_launches_on_the_current_stream(cupy):
    x = cupy.asarray(np.arange(8.0) - 4)
    for _ in range(3):
        F.relu(x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        y, graph = F.relu(x), stream.end_capture()
    x[...] = 7
    graph.launch()
    assert y.array.tolist() == [7] * 8


def test_a_captured_step_keeps_its_kernels_and_tables(cupy, monkeypatch):
    made, tape = [], tapes.tape

    def noting(*given):
        (found := tape(*given)).owned.append(witness := lambda: None)
        made.append(weakref.ref(witness))
        return found

    monkeypatch.setattr(tapes, "tape", noting)
    step, x = chainer_deconv.captured(lambda x: F.unpooling_2d(x, 2).array), cupy.ones(SHAPES[0])
    for _ in range(3):
        step(x)
    steps.forget()
    assert len(made) == 1 and made[0]()
    del step
    assert not made[0]()


def test_a_lack_of_memory_is_reported_as_ever(cupy):
    def refuse(size):
        raise MemoryError

    x = cupy.ones(8)
    for _ in range(3):
        F.relu(x)
    with cupy.cuda.using_allocator(refuse), pytest.raises(MemoryError, match="more than is free"):
        F.relu(x)


def test_temporaries_share_memory_only_when_they_are_done_with():
    class Pointer:
        def __init__(self):
            self.mem = object()

    a, b, c = pointers = [Pointer() for _ in range(3)]
    trace = tapes.Trace()
    trace.sizes = {each.mem: size for each, size in zip(pointers, (100, 600, 50), strict=True)}
    trace.launches = [tapes.Launched(None, 1, 1, 0, each) for each in ([a], [b, a], [c], [b])]
    offsets, size = tapes._lay_out(trace, {*trace.sizes})
    assert ([offsets[each.mem] for each in pointers], size) == ([0, 512, 1536], 1586)
    trace.launches.pop()
    assert tapes._lay_out(trace, {*trace.sizes})[0][c.mem] == 0
