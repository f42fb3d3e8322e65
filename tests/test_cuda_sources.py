"""Compile the CUDA sources with NVRTC, which needs no GPU."""

import pytest
from devices import DEVICES
from layers import TABLE, problem

from chainer_deconv.backends.cuda import planning
from chainer_deconv.backends.gpu import compiling
from chainer_deconv.backends.portable import sources
from chainer_deconv.config import Settings
from chainer_deconv.geometry import Pass

pytestmark = pytest.mark.tools


def compile_for(capability, source):
    from cuda.bindings import nvrtc

    options = [
        each.encode() for each in compiling.options(capability, nvrtc.nvrtcGetSupportedArchs()[1])
    ]
    _, program = nvrtc.nvrtcCreateProgram(
        source.text(compiling.DIALECT).encode(), b"kernel.cu", 0, [], []
    )
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@pytest.mark.parametrize("capability", [75, 90, 999])
@pytest.mark.parametrize(("size", "width"), [(2, 1), (2, 8), (4, 4), (8, 2)])
def test_bias(capability, size, width):
    compile_for(
        capability,
        sources.source(
            ["portable/kernels/activation.h", "gpu/bias.cu"],
            ITEM_BYTES=size,
            WIDTH=width,
            THREADS=256,
            RECTIFIED=width > 2,
        ),
    )


@pytest.mark.parametrize("device", ["T4", "A100", "H100", "RTX 5090"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("which", Pass)
def test_kernels(device, dtype, which):
    task = problem(TABLE["kernel 4, stride 2"], dtype, which)
    recipes = planning.recipes(task, Settings(), DEVICES[device])
    assert recipes
    for source in {recipe.source.files: recipe.source for recipe in recipes}.values():
        compile_for(DEVICES[device].capability, source)


def test_only_integers_reach_the_compiler():
    with pytest.raises(TypeError):
        sources.source(["gpu/bias.cu"], WIDTH="1; evil()").text(())
