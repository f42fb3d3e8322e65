"""The native back end: every method on every instruction set, its threads and its boundary."""

import concurrent.futures
import dataclasses
import itertools
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import pytest
import reference
from layers import (
    TABLE,
    check_candidates,
    forward_backward,
    offered_by,
    problem,
    random_layer,
    routines,
)
from reference import Layer
from windows import DATA

import chainer_deconv
from chainer_deconv import ops
from chainer_deconv.core.settings import simd_level
from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.devices.cpu.cores import allowed_cores
from chainer_deconv.engine import plans
from chainer_deconv.operators.convolution import cpu
from chainer_deconv.operators.convolution.cpu import direct, gemm, winograd
from chainer_deconv.operators.convolution.cpu.transforms import transforms
from chainer_deconv.operators.convolution.geometry import Pass

pytestmark = pytest.mark.parametrize("backend", ["native"], indirect=True)

# Large enough for several boxes, blocks and threads.
CLASSES = {
    "dense": Layer((13, 18), 4, 2, 1, batch=5, c_in=150, c_out=43),
    "dense 3-D": Layer((8, 8, 8), 4, 2, 1, c_in=48, c_out=16),
    "3x3": Layer((37, 41), 3, 1, 1, c_in=70, c_out=48),
    "wide 3x3": Layer((28, 28), 3, 1, 1, c_in=128, c_out=128),
    "3x3x3": Layer((12, 9, 10), 3, 1, 1, batch=1, c_in=32, c_out=32),
    "5x5": Layer((20, 20), 5, 1, 2, c_in=40, c_out=32),
    "3x3, stride 2": Layer((15, 15), 3, 2, 1, extra=1, c_in=64, c_out=40),
    "few outputs": Layer((40, 70), 4, 2, 3, c_in=140, c_out=3),
    "depthwise": Layer((50, 50), 4, 2, 1, batch=3, c_in=20, c_out=20, groups=20),
    "small depthwise": Layer((7, 9), 3, 1, 1, batch=70, c_in=200, c_out=200, groups=200),
    "kernel = stride": Layer((30, 45), 2, 2, c_in=130, c_out=33),
    "large kernel": Layer((5, 10, 15), 10, (2, 4, 6), 5, c_out=1),
    "long 1-D": Layer((1500,), 16, 8, 4, c_in=40, c_out=20),
    "tiny map": Layer((2, 2), 4, 2, 1, batch=3, c_in=300, c_out=170),
    "one pixel": Layer((1, 1), 4, 1, 0, batch=3, c_in=100, c_out=170),
    "wide dilation": Layer((17, 17), 3, 1, 12, dilate=12, c_in=96, c_out=128),
    "groups": Layer((12, 12), 3, 1, 1, c_in=96, c_out=64, groups=2),
}


def on_level(level):
    return offered_by("native", simd_level=level)


def run(layer):
    return [result.tobytes() for result in forward_backward(*layer.arrays(), **layer.options)]


@pytest.mark.parametrize("level", native.levels())
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_table_on_every_level(backend, level, dtype):
    for layer in TABLE.values():
        assert all(check_candidates(backend, layer, dtype, on_level(level)))


@pytest.mark.parametrize("level", native.levels())
@pytest.mark.parametrize("seed", range(100, 160))
def test_random_layers_in_small_boxes(backend, monkeypatch, level, seed):
    monkeypatch.setattr(direct, "CACHE_BYTES", 1 << (10 + seed % 7))
    monkeypatch.setattr(winograd, "TILES", 1 + seed % 7)
    for name, most in ("SIDE", 40), ("DEPTH", 9), ("LONG_DEPTH", 70), ("BOX_ELEMENTS", 300):
        monkeypatch.setattr(gemm, name, 4 + seed * 7 % most)
    monkeypatch.setattr(native, "threads_for", lambda cycles: 1 + seed % 4)
    dtype = ["float32", "float64", "float16"][seed % 3]
    assert all(check_candidates(backend, random_layer(seed), dtype, on_level(level), seed))


@pytest.mark.parametrize("seed", range(160, 190))
def test_every_cut_of_the_panels_gives_the_same_sums(backend, level, seed):
    layer = random_layer(seed) if seed % 3 else Layer((5, 6), 4, 2, 1, c_in=seed, c_out=seed - 90)
    x, W, b, y = layer.arrays(dtype := "fde"[seed // 3 % 3])
    for which, inputs, function in (
        (Pass.DECONVOLUTION, [x, W, b], reference.deconvolution),
        (Pass.CONVOLUTION, [y, W], reference.convolution),
    ):
        task, chosen = problem(layer, dtype, which)._replace(device=CPU), native.level(simd_level())
        option = next(each for each in cpu.options(task, chosen) if each.schedule.name == "panels")
        results = set()
        for ranges, *flags in itertools.product([1, 2, 7], [False, True], [False, True]):
            schedule = option.schedule._replace(sizes=lambda _, cut=((ranges,), (*flags,)): cut)
            out = np.full(task.outputs[0][0], np.nan, dtype)
            option._replace(schedule=schedule).build(chosen)(inputs, [out], [1.0])
            results.add(out.tobytes())
        reference.assert_close(out, function(layer, *inputs))
        assert len(results) == 1


@pytest.mark.parametrize("seed", range(24))
def test_random_depthwise_layers(backend, level, seed):
    groups, dtype = [2, 16, 19, 40][seed % 4], ["float32", "float64", "float16"][seed % 3]
    layer = dataclasses.replace(random_layer(seed), c_in=groups, c_out=groups, groups=groups)

    def own(problem):
        return [each for each in on_level(level)(problem) if each.name.startswith("depthwise")]

    counts = check_candidates(backend, layer, dtype, own, seed // 4)
    assert all(counts) or len(layer.size) > 2  # Those may have too many taps, or too large a map.


def test_depthwise_on_views(backend):
    layer = dataclasses.replace(CLASSES["small depthwise"], batch=2)
    x, W, b, _ = layer.arrays()
    for view in x[..., ::-1], x[:, :, ::-1], np.asfortranarray(x), np.tile(x, 2)[..., 3:12]:
        assert "(y): native, depthwise" in chainer_deconv.explain(view, W, b, **layer.options)
        found = ops.deconvolution(view, W, b, **layer.options)
        reference.assert_close(found, reference.deconvolution(layer, view, W, b))


@pytest.mark.parametrize("name", CLASSES)
def test_classes_of_shape(backend, name):
    def on_all_levels(problem):
        return [candidate for level in native.levels() for candidate in on_level(level)(problem)]

    assert all(check_candidates(backend, CLASSES[name], "float32", on_all_levels, 2))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("wide 3x3", "winograd"),
        ("depthwise", "direct"),
        ("one pixel", "gemm"),
        ("wide dilation", "panels"),
        ("small depthwise", "depthwise"),
    ],
)
def test_each_method_has_its_class(backend, name, method):
    """Also on the instruction sets that this processor lacks."""
    layer = CLASSES[name]
    task = problem(layer)._replace(device=CPU).typical()
    for level in ("avx512", 64, 32), ("avx2", 32, 16), ("baseline", 16, 16):
        assert cpu.options(task, native.Level(*level))[0].schedule.method == method, level
    assert f"(y): native, {method}" in chainer_deconv.explain(*layer.arrays()[:3], **layer.options)


def test_a_tiny_map_gets_the_gemm_with_avx512(backend):
    task = problem(CLASSES["tiny map"])._replace(device=CPU).typical()
    assert cpu.options(task, native.Level("avx512", 64, 32))[0].schedule.method == "gemm"


@pytest.mark.parametrize("level", native.levels())
def test_float16_conversions_are_exact(backend, monkeypatch, level):
    monkeypatch.setenv("CHAINER_DECONV_SIMD", level)
    halves = np.arange(2**16, dtype="u2").view("e")[None, None]
    for factor in np.float32([1, 1.5, 1 / 3, 1.00048828125, 1e-4, 300]):
        with np.errstate(all="ignore"):
            expected = (halves.astype("f") * factor).astype("e")
        np.testing.assert_array_equal(ops.deconvolution(halves, factor.reshape(1, 1, 1)), expected)


def test_unknown_level(backend, monkeypatch):
    monkeypatch.setenv("CHAINER_DECONV_SIMD", "mmx")
    with pytest.raises(ValueError, match="CHAINER_DECONV_SIMD='mmx': this processor has"):
        run(TABLE["1-D"])


@pytest.mark.parametrize("name", CLASSES)
def test_bitwise_the_same_for_any_thread_count(backend, monkeypatch, name):
    results = []
    for threads in 1, 2, 3, 16:
        monkeypatch.setattr(native, "threads_for", lambda cycles, threads=threads: threads)
        plans.forget()
        results.append(run(CLASSES[name]))
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("which", Pass)
@pytest.mark.parametrize("name", ["dense", "3x3", "tiny map", "groups"])
def test_so_is_every_candidate_on_uneven_data(backend, monkeypatch, name, which):
    task, random = (
        problem(CLASSES[name], which=which)._replace(device=CPU),
        np.random.default_rng(0),
    )
    inputs = [DATA["all scales"](random, shape).astype(dtype) for shape, dtype in task.inputs]
    for candidate, routine in routines(offered_by("native"), task):
        results = set()
        for threads in 1, 5, 16:
            monkeypatch.setattr(native, "threads_for", lambda cycles, threads=threads: threads)
            out = np.empty(*task.outputs[0])
            routine(inputs, [out], [1.0])
            results.add(out.tobytes())
        assert len(results) == 1, candidate


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_allowed_threads(backend, monkeypatch):
    cores = os.sched_getaffinity(0)
    for value, expected in ("1", 1), ("1,4", 1), ("0", allowed_cores()), ("many", allowed_cores()):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert native.allowed_threads() == min(expected, native.MOST_THREADS)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert native.allowed_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_a_large_layer_gives_many_threads_their_own_boxes(backend, monkeypatch):
    layer, launched = Layer((32, 32, 32), 3, 1, 1, batch=1, c_in=64, c_out=64), []
    task = problem(layer, "f", Pass.CONVOLUTION)._replace(device=CPU)
    monkeypatch.setattr(native, "threads_for", lambda cycles: 16)
    monkeypatch.setattr(native, "launch", lambda *arguments: launched.append(arguments))
    routine = cpu.options(task, native.level(None))[0].build(native.level(None))
    routine([np.empty(*each) for each in task.inputs], [np.empty(*task.outputs[0])], [1.0])
    [(_, _, threads, _, _, _, method, (_, _, (*_, boxes_at_a_time, _), _), *_)] = launched
    assert (method, threads, boxes_at_a_time) == ("winograd", 16, 16)


def test_several_python_threads(backend):
    layers = list(CLASSES.values())
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, layers * 2)) == [run(layer) for layer in layers] * 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_fork_while_another_thread_computes(backend, monkeypatch):
    monkeypatch.setattr(native, "threads_for", lambda cycles: 3)
    layer = CLASSES["dense"]
    expected = run(layer)
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        busy = threads.map(run, [layer] * 10)
        with multiprocessing.get_context("fork").Pool(2) as processes:
            assert processes.map_async(run, [layer] * 2).get(timeout=120) == [expected] * 2
        assert list(busy) == [expected] * 10


def test_idle_helpers_sleep(backend, monkeypatch):
    def helpers_running():
        tasks = [f"/proc/self/task/{task}/stat" for task in os.listdir("/proc/self/task")]
        states = [Path(task).read_text().split()[1:3] for task in tasks]
        return [state == "R" for name, state in states if name == "(chainer-deconv)"]

    if not os.path.isdir("/proc/self/task"):
        pytest.skip("the system does not list threads")
    monkeypatch.setattr(native, "threads_for", lambda cycles: 3)
    run(CLASSES["dense"])
    deadline = time.monotonic() + 30
    while any(helpers_running()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(helpers_running()) >= 2 and not any(helpers_running())


def good_call():
    return {
        "level": "baseline",
        "threads": 1,
        "which": 1,
        "sum_bytes": 4,
        "steps": ((2, 1, 0),),
        "method": "direct",
        "sizes": ((1, 8), (0, 0), (1, 1, 1)),
        "reals": (),
        "coarse": np.ones((1, 2, 3), "f"),
        "fine": np.empty((1, 1, 6), "f"),
        "W": np.ones((2, 1, 2), "f"),
        "bias": None,
        "formula": None,
        "number": 0.0,
        "slope": None,
        "other": None,
        "kept": (),
    }


def convolve(call):
    values = list(call.values())
    native.core().convolve(*values[:8], tuple(values[8:11]), *values[11:])


def tiles(*sizes, numbers=7):
    return {"method": "winograd", "sizes": sizes, "reals": (1.0,) * numbers}


@pytest.mark.parametrize(
    "change",
    [
        {"level": "mmx"},
        {"threads": 0},
        {"threads": 65},
        {"which": 3},
        {"sum_bytes": 2},
        {"steps": ((2, 1),)},
        {"steps": ((0, 1, 0),)},
        {"steps": ((2**59, 1, 0),)},
        {"steps": ((2, 1, -1),)},
        {"steps": ((2, 1, 2**70),)},
        {"steps": (2, 1, 0)},
        {"steps": ((((((2,),),),),),)},
        {"method": "magic"},
        {"method": 1},
        {"sizes": ((0, 8), (0, 0), (1, 1, 1))},
        {"sizes": ((1, 8), (0, 0))},
        tiles((1, 1), (1, 1), (3, 4, 1, 1, 1)),
        tiles((1, 1), (1, 1), (4, 4, 1, 1, 1), numbers=6),
        {"method": "gemm", "sizes": ((0, 0, 0), (1, 1, 0, 1, 1), (1, 1))},
        {"method": "gemm", "sizes": ((0, 0, 0), (1, 1, 1, 1, 1), (1,))},
        tiles((1, 9), (1, 1), (4, 4, 1, 1, 1)),
        {"coarse": np.ones((2, 2, 3), "f")},
        {"coarse": np.ones((1, 3, 3), "f")},
        {"coarse": np.ones((1, 2, 3), "i")},
        {"coarse": np.ones((1, 2, 3), ">f")},
        {"coarse": np.ones((1, 2, 0), "f")},
        {"coarse": np.frombuffer(bytes(25), "f", offset=1).reshape(1, 2, 3)},
        {"coarse": None},
        {"coarse": [1.0]},
        {"fine": np.empty((1, 1, 12), "f")[..., ::2]},
        {"fine": np.frombuffer(bytes(24), "f").reshape(1, 1, 6)},
        {"W": np.ones((2, 1), "f")},
        {"W": np.ones((2, 2, 2), "f")},
        {"bias": np.ones(2, "f")},
        {"bias": np.ones(1, "e")},
        {"formula": 999},
        {"formula": 2, "other": np.ones(5, "f")},
        {"formula": 2, "other": np.ones(6, "d")},
        {"more": 1},
    ],
)
def test_the_boundary_checks_what_it_is_given(backend, change):
    call = good_call()
    convolve(call)
    assert call["fine"].tolist() == [[[2] * 6]]
    with pytest.raises((ValueError, TypeError, OverflowError)):
        convolve(call | change)


@pytest.mark.parametrize("threads", [1, 3])
def test_failed_allocation(backend, threads):
    call = good_call() | {"threads": threads, "steps": ((2, 2**58, 0),)}
    with pytest.raises(MemoryError):
        convolve(call)


def test_offsets_past_two_to_the_31(backend):
    # Untouched pages of the zeros cost nothing.
    layer = Layer((4, 4), 4, 2, 1, c_in=16, c_out=16)
    x, W, b, _ = layer.arrays("float16")
    apart = np.zeros((2, 2**31 + x[0].size), "e")[:, -x[0].size :].reshape(x.shape)
    apart[...] = x
    y = ops.deconvolution(apart, W, b, **layer.options)
    reference.assert_close(y, reference.deconvolution(layer, x, W, b))


@pytest.mark.parametrize(
    ("layer", "suffix"),
    [
        (Layer((21, 26), 3, 1, 1, c_in=32, c_out=40), "flipped"),
        (Layer((21, 26), 3, 1, 4, dilate=4, c_in=32, c_out=40), "flipped, in phases"),
        (Layer((700,), 3, 1, 0, dilate=9, c_in=64, c_out=32, groups=2), "in phases"),
    ],
)
def test_rewritten_layers(backend, layer, suffix):
    def rewritten(problem):
        found = on_level(None)(problem)
        return [candidate for candidate in found if "winograd" in candidate.name]

    names = [each.name for each in rewritten(problem(layer)._replace(device=CPU))]
    assert any(f", {suffix} on" in name for name in names)
    assert all(check_candidates(backend, layer, "float32", rewritten))


def test_transformed_filters_kept_or_not(backend, monkeypatch):
    layer = Layer((90, 90), 3, 1, 1, c_in=32, c_out=32)
    for most in 0, 1 << 30:
        monkeypatch.setattr(winograd, "KEPT_BYTES", most)
        options = cpu.options(problem(layer)._replace(device=CPU), native.level(None))
        option = next(each for each in options if each.schedule.name.startswith("winograd"))
        assert bool(option.schedule.terms["kept_point"]) == bool(most)
        assert all(check_candidates(backend, layer, "float32", on_level(None)))


@pytest.mark.parametrize(("tile", "taps"), [(2, 2), (3, 3), (4, 3), (6, 3), (4, 5)])
def test_winograd_matrices_have_true_zeros(backend, tile, taps):
    """Products with their rounding errors would be subnormal, and seven times as slow."""
    values = abs(transforms(tile, taps).values)
    assert not values.all() and values[values > 0].min() > 1e-6
