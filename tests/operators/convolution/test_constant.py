"""The native methods that keep what they derive from a constant W."""

import numpy as np
import pytest
import reference
from layers import EPILOGUES, TABLE, offered_by, problem, random_layer, routines, with_epilogue
from reference import Layer
from windows import DATA

from chainer_deconv.devices import CPU
from chainer_deconv.devices.cpu import native
from chainer_deconv.operators.convolution import Store
from chainer_deconv.operators.convolution.geometry import Pass

pytestmark = pytest.mark.parametrize("backend", ["native"], indirect=True)

LAYERS = [
    *TABLE.values(),
    *map(random_layer, range(200, 240)),
    Layer((2, 2), 4, 2, 1, batch=3, c_in=300, c_out=170),
    Layer((23, 21), 3, 1, 1, c_in=70, c_out=48),
]


def keeping(layer, which, dtype, level=None, formula="copy"):
    task = problem(layer, dtype, which)._replace(device=CPU, formula=formula, is_constant=True)

    def own(task):
        offered = offered_by("native", simd_level=level)(task)
        return [each for each in offered if each.name.startswith(("panels", "winograd"))]

    return task, [*routines(own, task)]


@pytest.mark.parametrize("level", native.levels())
@pytest.mark.parametrize("number", range(len(LAYERS)))
def test_against_the_reference(backend, monkeypatch, number, level):
    layer, dtype = LAYERS[number], "fde"[number % 3]
    x, W, b, y = layer.arrays(dtype)
    monkeypatch.setattr(native, "threads_for", lambda cycles: 1 + number % 5)
    for which, source, function, bias in (
        (Pass.DECONVOLUTION, x, reference.deconvolution, b),
        (Pass.CONVOLUTION, y, reference.convolution, np.linspace(-1, 1, layer.c_in).astype(dtype)),
    ):
        store = Store()  # for all methods, as when sizes change
        for name, routine in keeping(layer, which, dtype, level, EPILOGUES[number % 5][0])[1]:
            for given in source, np.asfortranarray(-source)[..., ::-1]:
                _, p, others, expected = with_epilogue(
                    number, function(layer, given, W, bias), dtype
                )
                routine(
                    [given, W, bias, *others],
                    [out := np.full(expected.shape, np.nan, dtype)],
                    [p, store],
                )
                print(which.title, name)  # shown on failure
                reference.assert_close(out, expected)


@pytest.mark.parametrize("which", [Pass.CONVOLUTION, Pass.DECONVOLUTION])
@pytest.mark.parametrize("layer", LAYERS[-2:])
def test_bitwise_the_same_for_any_thread_count(backend, monkeypatch, layer, which):
    task, found = keeping(layer, which, "f")
    inputs = [
        DATA["all scales"](np.random.default_rng(0), shape).astype("f") for shape, _ in task.inputs
    ]
    assert {name.split()[0] for name, _ in found} >= {"panels", "winograd"}
    for name, routine in found:
        results, store = set(), Store()
        for threads in 1, 5, 16, 1:
            monkeypatch.setattr(native, "threads_for", lambda cycles, threads=threads: threads)
            routine(inputs, [out := np.empty(*task.outputs[0])], [1.0, store])
            results.add(out.tobytes())
        assert len(results) == 1, name


def test_only_the_first_call_packs_the_weights(backend):
    task, found = keeping(LAYERS[-1], Pass.CONVOLUTION, "f")
    for name, routine in found:
        x, W = (np.ones(*each) for each in task.inputs)
        store, (first, second) = Store(), np.empty((2, *task.outputs[0][0]), "f")
        routine([x, W], [first], [1.0, store])
        routine([x, 2 * W], [second], [1.0, store])
        assert (first == second).all(), name
