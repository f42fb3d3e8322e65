"""Compile the CUDA sources with NVRTC, which needs no GPU."""

import pytest
from gpus import DEVICES, cuda_programs
from layers import TABLE, problem

from chainer_deconv.core.settings import Settings
from chainer_deconv.devices import kernels
from chainer_deconv.devices.cuda import compiling, packets, rates
from chainer_deconv.operators.convolution.cudnn.planning import epilogue
from chainer_deconv.operators.convolution.geometry import Pass
from chainer_deconv.operators.convolution.gpu.program import Task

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


# The sources of formulas and of rules have them all, whichever is chosen.
BOUND_BY_MEMORY = {
    "channel_sum/sums.cu": {"RESULT_BYTES": 4},
    "normalization/kernels.cu": {"PARAMETER_BYTES": 4},
    "pointwise/kernel.cu": {"CHOSEN": 0, "INPUTS": 3, "AXES": 6}
    | {f"{name}_BYTES": 2 for name in ("RESULT", "A", "B", "C")},
    "resampling/kernel.cu": {"MODE": 0, "AXES": 2, "PLANES": 8},
    "softmax/kernels.cu": {"HELD": 16},
    "update/kernel.cu": {"CHOSEN": 0, "STATES": 2, "GRADIENT_BYTES": 2, "TENSORS": 55},
}


@pytest.mark.parametrize(("capability", "size"), [(75, 8), (90, 2), (999, 4)])
@pytest.mark.parametrize("file", BOUND_BY_MEMORY)
def test_other_operators(file, capability, size):
    compile_for(capability, packets.source(f"operators/{file}", size, **BOUND_BY_MEMORY[file]))


@pytest.mark.parametrize("device", ["T4", "A100", "H100", "RTX 5090"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("which", Pass)
def test_kernels(device, dtype, which):
    task = problem(TABLE["kernel 4, stride 2"], dtype, which)
    programs = cuda_programs(task, Settings(), DEVICES[device])
    assert programs
    programs.append(epilogue(Task.of(task, DEVICES[device]), mends=True))
    for source in {program.source.files: program.source for program in programs}.values():
        compile_for(DEVICES[device].capability, source)


@pytest.mark.parametrize("capability", [80, 120])
def test_the_rates(capability):
    compile_for(capability, rates.SOURCE)


def test_only_integers_reach_the_compiler():
    with pytest.raises(TypeError):
        kernels.source([], WIDTH="1; evil()").text(())
