"""Compile a CUDA source for the CPU, and run its kernels there. Only the instructions differ."""

import ctypes
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
PACKAGE = HERE.parents[2] / "chainer_deconv"
STAND_INS = {
    (PACKAGE / real).read_text(): (HERE / own).read_text()
    for real, own in [
        ("devices/cuda/half.cuh", "cuda.hpp"),
        ("operators/convolution/cuda/instructions.cuh", "tensor_cores.hpp"),
    ]
}
CHECKS = "-fsanitize=alignment,bounds,signed-integer-overflow", "-fno-sanitize-recover=all"


def compiled(text):
    for real, own in STAND_INS.items():
        text = text.replace(real, own)
    source = subprocess.check_output(["g++", "-E", "-P", "-xc++", "-"], input=text, text=True)
    names = re.findall(r'^extern "C" void\s+(\w+)\(', source, re.MULTILINE)
    text += "".join(f"\nEXPORT({name})" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        options = "-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-exceptions"
        command = ["g++", *options, *CHECKS, "-xc++", "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=text, text=True, check=True)
        return Path(folder, "kernels.so").read_bytes()


def loaded(code):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.so")).write_bytes(code)
        return ctypes.CDLL(str(path))


def argument_sizes(library, name):
    (function := getattr(library, f"sizes_{name}")).restype = ctypes.POINTER(ctypes.c_uint)
    return [*itertools.takewhile(bool, function())]


def launch(library, name, blocks, threads, shared_bytes, arguments):
    """Each argument is its bytes."""
    function = getattr(library, f"launch_{name}")
    function.restype = ctypes.c_char_p
    assert 0 < blocks < 2**31 and 0 < threads <= 1024 and sum(map(len, arguments)) <= 4096
    shape, sizes = (
        np.array(each, "u4") for each in ([blocks, threads, shared_bytes], [*map(len, arguments)])
    )
    values = (ctypes.c_char_p * len(arguments))(*arguments)
    fault = function(shape.tobytes(), values, sizes.tobytes(), len(sizes))
    assert not fault, f"{name}: {fault.decode()}"
