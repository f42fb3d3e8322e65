"""Leaky ReLU in place, for NumPy and CuPy alike, where no kernel has fused it."""

from chainer_deconv import arrays
from chainer_deconv.arrays import Array

_CPU_CHUNK, _GPU_CHUNK = 1 << 15, 1 << 24  # items; on a CPU, both steps work in the cache


def rectify(array: Array, slope: float) -> None:
    """Multiply the negative numbers of a packed array by `slope`."""
    if slope == 1:
        return
    device = arrays.device_of(array)
    xp, flat = arrays.module(device), array.reshape(-1)
    step, pick = _CPU_CHUNK if device == arrays.CPU else _GPU_CHUNK, xp.maximum
    if slope > 1:
        pick = xp.minimum
    for start in range(0, len(flat), step):
        chunk = flat[start : start + step]
        pick(chunk, chunk * slope if slope else 0, out=chunk)
