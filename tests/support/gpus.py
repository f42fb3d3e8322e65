from chainer_deconv.devices.kernels import Limits
from chainer_deconv.operators.convolution.cuda import planning
from chainer_deconv.operators.convolution.gpu.program import Task

DEVICES = {
    "GTX 1050": Limits(61, 5, 48 << 10, 96 << 10),
    "T4": Limits(75, 40, 64 << 10, 64 << 10),
    "A100": Limits(80, 108, 163 << 10, 164 << 10),
    "RTX 3060": Limits(86, 28, 99 << 10, 100 << 10, tf32_gain=1),
    "RTX 3090": Limits(86, 82, 99 << 10, 100 << 10, tf32_gain=1),
    "RTX 4090": Limits(89, 128, 99 << 10, 100 << 10, tf32_gain=1),
    "H100": Limits(90, 132, 227 << 10, 228 << 10),
    "RTX 5090": Limits(120, 170, 99 << 10, 100 << 10, tf32_gain=1),
}


def cuda_programs(problem, settings, limits):
    return [
        each.program(Task.of(problem, limits))
        for each in planning.options(problem, settings, limits)
    ]
