"""Convert between float16 and float32 faster than NumPy, which does it one number at a time.

The results are NumPy's, bit for bit.
"""

import numpy as np

from chainer_deconv.arrays import Array

_CHUNK = 1 << 15  # items, so that every step works in the cache


def assign(target: Array, source: Array) -> None:
    """``target[...] = source``, for NumPy or CuPy arrays of any dtypes."""
    convert = _CONVERSIONS.get((source.dtype, target.dtype))
    if convert is None or not isinstance(target, np.ndarray) or target.size < _CHUNK // 4:
        target[...] = source
        return
    with np.nditer(
        [source, target],
        ["external_loop", "buffered"],
        [["readonly"], ["writeonly"]],
        buffersize=_CHUNK,
    ) as chunks:
        for source_chunk, target_chunk in chunks:
            convert(source_chunk, target_chunk)


def _widen(halves: Array, singles: Array) -> None:
    # Move the fields into place, and let a product correct the exponent's bias.
    bits = singles.view(np.int32)
    bits[...] = halves.view(np.int16)
    bits <<= 13
    bits &= ~0x70000000
    singles *= np.float32(2.0**112)
    if singles.max() > 65504 or singles.min() < -65504:  # These were infinities or NaNs.
        singles[...] = halves


def _narrow(singles: Array, halves: Array) -> None:
    magnitude = np.abs(singles)
    if not magnitude.max() <= 65504:
        halves[...] = singles
        return
    # Adding a power of two that is 2**13 times larger rounds away the bits that float16 lacks.
    bits = magnitude.view(np.uint32)
    power = np.maximum(magnitude, np.float32(2.0**-14)).view(np.uint32)
    power &= 0x7F800000
    power += 13 << 23
    magnitude += power.view(np.float32)
    # Only the low 16 bits are kept: the rounded fraction, plus the exponent, plus the sign.
    power >>= 13
    bits += power
    bits -= 126 << 10
    bits |= (singles.view(np.uint32) >> 16) & 0x8000
    halves.view(np.uint16)[...] = bits


_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_CONVERSIONS = {(_HALF, _SINGLE): _widen, (_SINGLE, _HALF): _narrow}
