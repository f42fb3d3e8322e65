"""What NVRTC is given beside a kernel's source. Needs no CuPy."""

from collections.abc import Sequence

DIALECT = "gpu/numbers.cuh", "gpu/dialect.cuh"


def options(capability: int, known: Sequence[int]) -> tuple[str, ...]:
    """For a device. One that NVRTC does not know gets PTX, for the driver to finish."""
    if capability in known:
        target = "sm_90a" if capability == 90 else f"sm_{capability}"  # wgmma needs the "a".
    else:
        target = f"compute_{max((each for each in known if each < capability), default=capability)}"
    return "--std=c++17", "--device-as-default-execution-space", f"-arch={target}"
