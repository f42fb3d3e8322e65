"""Arithmetic on sizes."""

import math
from collections.abc import Sequence

Shape = tuple[int, ...]


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def power_of_two(size: int) -> int:
    """The least that is not below `size`."""
    return 1 << (size - 1).bit_length()


def even(size: int, most: int, unit: int = 1) -> int:
    """The least multiple of `unit` that cuts `size` into as few pieces as `most` would."""
    pieces = ceil_div(size, max(most // unit, 1) * unit)
    return ceil_div(size, pieces * unit) * unit


def packed_strides(shape: Sequence[int]) -> list[int]:
    """In elements. An array's own strides will not do: those of its size-1 axes are arbitrary."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def reciprocal(divisor: int) -> tuple[int, int]:
    """``n * magic >> shift`` is ``n // divisor`` for any n under 2**31. The magic has 32 bits."""
    shift = 31 + (divisor - 1).bit_length()
    return (1 << shift) // divisor + 1, shift
