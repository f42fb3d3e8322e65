"""Run the CUDA kernels on the CPU, against the reference. Only the GPU's instructions differ."""

import re
import types

import numpy as np
import pytest
from emulator import emulation
from gpus import DEVICES, cuda_programs
from layers import DEEP, HALF_PADDED, TABLE, check_candidates, problem, random_layer
from reference import Layer
from windows import check_gradient_windows, check_windows

from chainer_deconv import devices
from chainer_deconv.core.settings import Settings
from chainer_deconv.devices.cuda.compiling import DIALECT
from chainer_deconv.engine.operator import Candidate
from chainer_deconv.operators.convolution.cuda import product
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu.program import Task

pytestmark = pytest.mark.tools

HOST = types.SimpleNamespace(device=devices.gpu(0), xp=np, send=lambda *arrays: arrays)


def emulate(program, problem):
    library = emulation.loaded(emulation.compiled(program.source.text(DIALECT)))

    def run(inputs, outputs, scalars):
        sizes = program.arranged_bytes, program.workspace_bytes
        memory = [np.full(size + 64, 255, "u1") for size in sizes]  # NaNs
        arrays = *[*inputs, None, None][:4], *outputs, *memory
        arguments = [np.int64(0 if each is None else each.ctypes.data) for each in arrays]
        arguments.append(np.array(program.sizes, f"i{program.number_bytes}"))
        arguments.append(np.array(scalars[0], problem.sum_dtype))
        for launch in program.launches:
            emulation.launch(library, *launch, [each.tobytes() for each in arguments])
        assert all((each[-64:] == 255).all() for each in memory)

    return run


def emulated(seed, multiprocessors):
    """One direct kernel and one product for each pass."""

    def candidates(problem):
        limits = DEVICES[["H100", "RTX 3060"][seed // 2 % 2]]._replace(
            multiprocessors=multiprocessors
        )
        by_kind = {}
        for program in cuda_programs(problem, Settings(), limits):
            by_kind.setdefault(program.name.partition(",")[0], []).append(program)
        chosen = [programs[seed % len(programs)] for programs in by_kind.values()]
        return [Candidate(each.name, lambda each=each: emulate(each, problem)) for each in chosen]

    return candidates


def check(layer, seed, multiprocessors=2):
    candidates = emulated(seed, multiprocessors)
    return check_candidates(HOST, layer, ["float32", "float16"][seed % 2], candidates, seed)


@pytest.mark.parametrize("name", [name for name in TABLE if name != "vast dilation"])
def test_table(name):
    assert all(check(TABLE[name], list(TABLE).index(name)))


@pytest.mark.parametrize("seed", range(8))
def test_random_layers_with_wide_indices(seed, monkeypatch):
    monkeypatch.setattr("chainer_deconv.operators.convolution.gpu.program._NARROW_LIMIT", 0)
    assert all(check(random_layer(seed), seed))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_boxes_that_follow_a_dilation(dtype):
    def candidates(problem):
        programs = cuda_programs(problem, Settings(), DEVICES["H100"])
        chosen = [each for each in programs if re.search("spread| 3 taps", each.name)][:1]
        return [Candidate(each.name, lambda each=each: emulate(each, problem)) for each in chosen]

    assert all(check_candidates(HOST, TABLE["widely dilated"], dtype, candidates))


@pytest.mark.parametrize("seed", [0, 2])
@pytest.mark.parametrize(("batch", "is_whole"), [(1, True), (80, False)])
def test_weights_that_are_split_early_or_late(batch, is_whole, seed):
    layer = Layer((8, 8), 3, 1, 1, batch=batch, c_in=40, c_out=8)
    planned = cuda_programs(problem(layer, "float32"), Settings(), DEVICES["H100"])
    assert dict(planned[0].source.constants)["WHOLE"] == is_whole
    assert all(check(layer, seed))


@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize(("kernel", "stride", "seed"), [(4, 2, 0), (3, 1, 2), (3, 2, 0)])
def test_weights_that_are_arranged_or_gathered(kernel, stride, seed, gathers):
    def candidates(problem):
        task = Task.of(problem, DEVICES[["H100", "RTX 3060"][seed // 2]])
        if problem.which is Pass.FILTER_GRADIENT:
            return []
        found = [
            each for each in product.schedules(task, True) if ("gather" in each.name) == gathers
        ]
        programs = [each.program(task) for each in (found[0], found[-1])]
        assert all(bool(each.arranged_bytes) != gathers for each in programs)
        return [Candidate(each.name, lambda each=each: emulate(each, problem)) for each in programs]

    layer = Layer((3, 2), kernel, stride, 1, batch=2, c_in=37, c_out=21)
    assert sum(check_candidates(HOST, layer, "float32", candidates)) == 4


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("number", range(len(HALF_PADDED)))
def test_phases_on_one_side_or_two(number, sides):
    def candidates(problem):
        task = Task.of(
            problem, DEVICES[["H100", "RTX 3060"][number // 2 % 2]]._replace(multiprocessors=4)
        )
        found = product.schedules(task, task.item_bytes == 4) if task.upward else []
        found = [each for each in found if ("two sides" in each.name) == (sides == 2)]
        programs = [each.program(task) for each in found[:: max(len(found) - 1, 1)]]
        return [Candidate(each.name, lambda each=each: emulate(each, problem)) for each in programs]

    dtype = ["float32", "float16"][number % 2]
    assert any(check_candidates(HOST, HALF_PADDED[number], dtype, candidates, number))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", DEEP)
def test_split_sums(name, seed):
    assert all(check(DEEP[name], seed, multiprocessors=16))


@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 20), ("float16", 20), ("float32", 300)]
)
def test_windows(dtype, channels):
    layer = Layer((5, 6), 3, 2, 1, batch=1, c_in=channels, c_out=8)
    checked = check_windows(HOST, layer, dtype, emulated(0, 16), ["not finite", "one NaN"])
    assert any("product" in case for case in checked)


@pytest.mark.parametrize(("batch", "channels"), [(1, 1), (1, 20), (40, 20)])
def test_gradient_windows(batch, channels):
    layer = Layer((5, 7), 3, 2, extra=1, batch=batch, c_in=channels, c_out=channels)
    assert check_gradient_windows(HOST, layer, "float32", emulated(0, 16))
