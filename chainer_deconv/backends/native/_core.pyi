from typing import Any

def levels() -> tuple[tuple[str, int, int], ...]:
    """The name, vector bytes and vectors across a register tile of each level, fastest first."""

def run(
    level: str,
    threads: int,
    which: int,
    sum_bytes: int,
    steps: tuple[int, ...],
    method: str,
    plan: tuple[Any, ...],
    coarse: Any,
    fine: Any,
    W: Any,
    bias: Any,
    slope: float,
    /,
) -> None:
    """Run a pass. `steps` has the stride, dilation and leading pad of each axis in turn."""

def sum_channels(level: str, threads: int, array: Any, sums: Any, /) -> None:
    """Sum (n, channels, cells) into float64 (channels,)."""
