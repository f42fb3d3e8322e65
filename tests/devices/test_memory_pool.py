"""The memory of large results is used again, but never while an array or a view needs it."""

import itertools
import sys
import time

import numpy as np
import pytest
from programs import python

import chainer_deconv
from chainer_deconv import ops
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import memory
from chainer_deconv.devices.cpu.memory import Pool

MIB = 1 << 20


def take(pool, size):
    return pool.empty(size, (size,), np.dtype("u1"))


def test_a_block_is_idle_once_its_last_view_is_gone():
    pool = Pool(limit=64 * MIB)
    first = take(pool, MIB)
    address, view = first.ctypes.data, memoryview(first[5:].reshape(1, -1).T)
    del first
    second = take(pool, MIB)
    assert not np.shares_memory(second, view)
    del view
    assert take(pool, MIB).ctypes.data == address and address % 64 == 0


def test_it_holds_little_more_than_was_needed():
    pool = Pool(limit=64 * MIB)
    for size in range(MIB, 8 * MIB, 200_000):
        take(pool, size)
    assert 8 * MIB <= pool.held <= 16 * MIB
    pool.release()
    assert pool.held == 0


def test_beyond_its_limit_numpy_allocates():
    pool = Pool(limit=2 * MIB)
    arrays = [take(pool, MIB) for _ in range(3)]
    assert [array.flags.owndata for array in arrays] == [False, False, True]


def test_results_come_from_it_and_stay_apart():
    x, W = np.ones((1, 1, 300, 300), "f"), np.ones((1, 1, 1, 1), "f")
    CPU.pool.release()
    before = CPU.pool.held
    results = [ops.deconvolution(x, W * factor)[0, 0, ::2] for factor in range(4)]
    assert [result.max() for result in results] == [0, 1, 2, 3]
    assert CPU.pool.held >= before + 4 * x.nbytes


def test_idle_blocks_go_back_after_a_pause_and_at_unpatch(monkeypatch):
    monkeypatch.setattr(memory, "PATIENCE", 0.01)
    take(pool := Pool(limit=64 * MIB), MIB)
    deadline = time.monotonic() + 30
    while pool.held and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not pool.held
    take(CPU.pool, MIB)
    chainer_deconv.unpatch()
    assert CPU.pool.held == CPU.pool.used


def test_under_a_cap_it_keeps_nothing():
    code = """
        import resource, numpy as np
        from chainer_deconv import ops
        x, W = np.ones((1, 1, 1000, 1000), "f"), np.ones((1, 100, 1, 1), "f")
        ops.deconvolution(x, W[:, :4])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20), -1))
        ops.deconvolution(x, W)
        print(np.empty(500 << 20, "u1").size >> 20)
    """
    assert python(code) == "500"


@pytest.mark.parametrize("count", range(1, 12))
def test_an_interruption_leaves_it_usable(count):
    pool, calls = Pool(limit=64 * MIB), itertools.count(1)

    def interrupt(frame, event, _):  # Python looks for signals as a call returns.
        if (
            event == "c_return"
            and frame.f_code.co_filename == memory.__file__
            and next(calls) == count
        ):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            take(pool, MIB), take(pool, MIB)
        finally:
            sys.setprofile(None)
    assert not take(pool, MIB).flags.owndata
