"""Run the CUDA kernels on the CPU, against the reference. Only the GPU's instructions differ."""

import ctypes
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
from gpus import DEVICES
from layers import DEEP, SLOPES, TABLE, check_candidates, random_layer
from reference import Layer
from windows import check_windows

from chainer_deconv import devices
from chainer_deconv.core.settings import Settings
from chainer_deconv.engine.operator import Candidate
from chainer_deconv.operators.convolution.cuda import planning

pytestmark = pytest.mark.tools

EMULATOR = Path(__file__).parent / "emulator"
REPLACED = "operators/convolution/cuda/instructions.cuh"
DIALECT = str(EMULATOR / "cuda.hpp"), "devices/cuda/dialect.cuh"
HOST = types.SimpleNamespace(device=devices.gpu(0), xp=np, send=lambda *arrays: arrays)


def emulate(program, problem, folder):
    files = tuple(file for file in program.source.files if file != REPLACED)
    files = (*files, str(EMULATOR / "launch.hpp"))
    path = folder / f"{len(list(folder.iterdir()))}.so"
    checks = ["-fsanitize=alignment,bounds,signed-integer-overflow", "-fno-sanitize-recover=all"]
    command = [
        "g++",
        "-std=c++17",
        "-w",
        "-shared",
        "-fPIC",
        "-fno-gnu-unique",
        *checks,
        "-xc++",
        "-",
        "-o",
        path,
    ]
    subprocess.run(
        command, input=program.source._replace(files=files).text(DIALECT), text=True, check=True
    )
    library = ctypes.CDLL(str(path))
    library.launch.restype = ctypes.c_bool

    def run(inputs, outputs, scalars):
        arrays = *[*inputs, None][:3], *outputs
        workspace = np.full(program.workspace_bytes + 64, 255, "u1")  # NaNs
        arrays = *arrays, workspace, np.array(program.sizes, f"i{program.number_bytes}")
        arrays += (np.array(scalars[0], problem.sum_dtype),)
        pointers = (ctypes.c_void_p * 7)(*(a if a is None else a.ctypes.data for a in arrays))
        for name, blocks, threads, shared in program.launches:
            assert library.launch(getattr(library, name), blocks, threads, shared, pointers)
        assert (workspace[-64:] == 255).all()

    return run


def emulated(seed, folder, multiprocessors):
    """One direct kernel and one product for each pass."""

    def candidates(problem):
        limits = DEVICES[["H100", "RTX 3060"][seed // 2 % 2]]._replace(
            multiprocessors=multiprocessors
        )
        by_kind = {}
        for program in planning.programs(problem, Settings(), limits):
            by_kind.setdefault(program.name.partition(",")[0], []).append(program)
        chosen = [programs[seed % len(programs)] for programs in by_kind.values()]
        return [
            Candidate(each.name, lambda each=each: emulate(each, problem, folder))
            for each in chosen
        ]

    return candidates


def check(layer, seed, folder, multiprocessors=2):
    candidates = emulated(seed, folder, multiprocessors)
    return check_candidates(
        HOST, layer, ["float32", "float16"][seed % 2], candidates, SLOPES[seed % 3]
    )


@pytest.mark.parametrize("name", [name for name in TABLE if name != "vast dilation"])
def test_table(name, tmp_path):
    assert all(check(TABLE[name], list(TABLE).index(name), tmp_path))


@pytest.mark.parametrize("seed", range(8))
def test_random_layers_with_wide_indices(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("chainer_deconv.operators.convolution.gpu.program._NARROW_LIMIT", 0)
    assert all(check(random_layer(seed), seed, tmp_path))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", DEEP)
def test_split_sums(name, seed, tmp_path):
    assert all(check(DEEP[name], seed, tmp_path, multiprocessors=16))


@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 20), ("float16", 20), ("float32", 300)]
)
def test_windows(dtype, channels, tmp_path):
    layer = Layer((5, 6), 3, 2, 1, batch=1, c_in=channels, c_out=8)
    checked = check_windows(
        HOST, layer, dtype, emulated(0, tmp_path, 16), ["not finite", "one NaN"]
    )
    assert any("product" in case for case in checked)
