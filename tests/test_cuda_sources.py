"""Compile the CUDA sources with NVRTC, which needs no GPU."""

import pytest

from chainer_deconv.backends.gpu import sources

pytestmark = pytest.mark.tools


def compile_for(architecture, source):
    from cuda.bindings import nvrtc

    options = [option.encode() for option in (*sources.OPTIONS, f"-arch=sm_{architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(source.text().encode(), source.file.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.parametrize(("size", "width"), [(2, 1), (2, 8), (4, 4), (8, 2)])
def test_bias(architecture, size, width):
    package = "chainer_deconv.backends.gpu"
    source = sources.source(package, "bias.cu", ITEM_BYTES=size, WIDTH=width, THREADS=256)
    compile_for(architecture, source)


def test_only_integers_reach_the_compiler():
    with pytest.raises(TypeError):
        sources.source("chainer_deconv.backends.gpu", "bias.cu", WIDTH="1; evil()").text()
