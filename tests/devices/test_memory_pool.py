"""The memory of large results is used again, but never while an array or a view needs it."""

import numpy as np

from chainer_deconv import ops
from chainer_deconv.devices import CPU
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
