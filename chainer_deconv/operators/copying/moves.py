"""Pads and pixel shuffles, as copies between views."""

from collections.abc import Callable, Iterator, Sequence

from chainer_deconv.core.dtypes import Array
from chainer_deconv.devices import device_of
from chainer_deconv.operators.copying import assign

# By mode: where a leading border of some width comes from, in the padded array.
BORDERS: dict[str, Callable[[int], slice]] = {
    "edge": lambda width: slice(width, width + 1),
    "reflect": lambda width: slice(2 * width, width, -1),
    "symmetric": lambda width: slice(2 * width - 1, width - 1, -1),
}


def borders(
    padded: Array, widths: Sequence[Sequence[int]], mode: str
) -> Iterator[tuple[Array, Array]]:
    """Each in the order of filling, with what it repeats, or None. The inside is there already."""
    for axis, pair in enumerate(widths):
        before = (slice(None),) * axis
        for step, width in zip((1, -1), pair, strict=True):
            if width:
                side = padded[(*before, slice(None, None, step))]
                source = side[(*before, BORDERS[mode](width))] if mode in BORDERS else None
                yield side[(*before, slice(width))], source


def depth_to_space(x: Array, r: int) -> Array:
    n, channels, h, w = x.shape
    source, target = _matching(
        x, y := device_of(x).empty((n, channels // r**2, h * r, w * r), x.dtype), r
    )
    assign(target, source)
    return y


def space_to_depth(x: Array, r: int) -> Array:
    n, channels, h, w = x.shape
    assign(*_matching(y := device_of(x).empty((n, channels * r**2, h // r, w // r), x.dtype), x, r))
    return y


def _matching(deep: Array, wide: Array, r: int) -> tuple[Array, Array]:
    """Views of both, as (n, channels, row, its phase, the column's phase, column)."""
    n, _, h, w = deep.shape
    return (
        deep.reshape(n, r, r, -1, h, w).transpose(0, 3, 4, 1, 2, 5),
        wide.reshape(n, -1, h, r, w, r).swapaxes(4, 5),
    )
