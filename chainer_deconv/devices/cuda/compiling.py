"""Compile a kernel's source with NVRTC."""

from collections.abc import Sequence
from typing import Any

from chainer_deconv.core.errors import Refusal

DIALECT = "devices/cuda/half.cuh", "devices/cuda/numbers.cuh", "devices/cuda/dialect.cuh"


def options(capability: int, known: Sequence[int]) -> tuple[str, ...]:
    """For a GPU. One that is newer than NVRTC gets PTX, for the driver to finish."""
    if capability < min(known):
        raise Refusal(
            f"this NVRTC compiles for compute capability {min(known) / 10} and up, but the GPU has "
            f"{capability / 10}; uninstall CuPy, and pip install '.[cuda12]' in a checkout"
        )
    if capability in known:
        target = "sm_90a" if capability == 90 else f"sm_{capability}"  # wgmma needs the "a".
    else:
        target = f"compute_{max(each for each in known if each < capability)}"
    return "--std=c++17", "--device-as-default-execution-space", f"-arch={target}"


def compile_text(nvrtc: Any, text: str, options: tuple[str, ...]) -> bytes:
    program = nvrtc.createProgram(text, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program) if "sm_" in options[-1] else nvrtc.getPTX(program))
    except nvrtc.NVRTCError:
        raise Refusal(
            f"NVRTC cannot compile the kernel: {nvrtc.getProgramLog(program)[:500]}"
        ) from None
    finally:
        nvrtc.destroyProgram(program)
