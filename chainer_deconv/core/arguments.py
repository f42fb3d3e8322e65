"""Turn what users type for stride, pad and the rest into checked tuples of integers."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsIndex

from chainer_deconv.core.errors import ArgumentError

MAX_AXES = 10
_SLOPES = {None: 1.0, "relu": 0.0, "leaky_relu": 0.2}

PerAxis = SupportsIndex | Sequence[SupportsIndex]
Pad = SupportsIndex | str | Sequence[PerAxis]
Outsize = SupportsIndex | Sequence[SupportsIndex | None] | None


class Options(NamedTuple):
    """A layer's arguments, apart from its arrays, with one entry for each axis."""

    stride: tuple[int, ...]
    pad: tuple[tuple[int, int], ...] | None  # (before, after); None stands for "same"
    dilate: tuple[int, ...]
    groups: int
    outsize: tuple[int | None, ...]
    output_padding: tuple[int, ...]


def parse_options(
    ndim: int,
    stride: PerAxis = 1,
    pad: Pad = 0,
    outsize: Outsize = None,
    dilate: PerAxis = 1,
    groups: int = 1,
    output_padding: PerAxis = 0,
) -> Options:
    given = ndim, stride, pad, outsize, dilate, groups, output_padding
    # Parsing takes as long as a small layer. Other forms cannot be keys, or equal 1 as 1.0 does.
    if _PLAIN.issuperset(map(type, given)):
        return _parse_once(*given)
    for value in given:
        if type(value) not in _PLAIN and not (
            type(value) is tuple and _PLAIN.issuperset(map(type, value))
        ):
            return _parse(*given)
    return _parse_once(*given)


def _parse(
    ndim: int,
    stride: PerAxis,
    pad: Pad,
    outsize: Outsize,
    dilate: PerAxis,
    groups: int,
    output_padding: PerAxis,
) -> Options:
    ndim = parse_ndim(ndim)
    options = Options(
        per_axis("stride", stride, ndim, least=1),
        _parse_pad(pad, ndim),
        per_axis("dilate", dilate, ndim, least=1),
        parse_groups(groups),
        _parse_outsize(outsize, ndim),
        per_axis("output_padding", output_padding, ndim, least=0),
    )
    if any(options.output_padding):
        if any(options.outsize):
            raise ArgumentError(
                f"outsize={outsize!r} and output_padding={output_padding!r}: "
                "both set the output's size, so give only one"
            )
        limits = tuple(map(max, options.stride, options.dilate))
        if any(map(operator.ge, options.output_padding, limits)):
            raise ArgumentError(
                f"output_padding={output_padding!r}: must be less than the larger of stride and "
                f"dilate on each axis, here {limits}"
            )
    return options


_PLAIN = {int, str, type(None)}
_parse_once: Callable[..., Options] = functools.lru_cache(maxsize=1024)(_parse)


def parse_ndim(ndim: int) -> int:
    count = integer("ndim", ndim, least=0)
    if count > MAX_AXES:
        raise ArgumentError(f"ndim={ndim!r}: at most {MAX_AXES} spatial axes are supported")
    return count


def parse_groups(groups: Any) -> int:
    # Chainer's links take groups=channels / 2.
    whole = int(groups) if isinstance(groups, float) and groups.is_integer() else groups
    return integer("groups", whole, least=1)


def parse_activation(activation: str | None, slope: Any) -> float:
    """The factor on negative results."""
    if not (activation is None or (isinstance(activation, str) and activation in _SLOPES)):
        raise ArgumentError(f"activation={activation!r}: must be None, 'relu' or 'leaky_relu'")
    if slope is None:
        return _SLOPES[activation]
    if activation != "leaky_relu":
        raise ArgumentError(f"slope={slope!r}: only activation='leaky_relu' takes one")
    return finite("slope", slope)


def finite(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise ArgumentError(f"{name}={value!r}: must be a finite number")
    return float(value)


def integer(name: str, item: Any, least: int, within: Any = None) -> int:
    """Check one number, which is either the argument or an entry `within` it."""
    try:
        number = operator.index(item)
        if number >= least and not isinstance(item, bool):
            return number
    except TypeError:
        pass
    if within is None or within is item:
        raise ArgumentError(f"{name}={item!r}: must be an integer of at least {least}")
    raise ArgumentError(f"{name}={within!r}: each entry must be an integer of at least {least}")


def per_axis(name: str, value: Any, ndim: int, least: int) -> tuple[int, ...]:
    if not _is_sequence(value):
        return (integer(name, value, least),) * ndim
    return tuple([integer(name, item, least, value) for item in _entries(name, value, ndim)])


def _is_sequence(value: Any) -> bool:
    if type(value) is int or isinstance(value, str | bytes | dict | set):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _entries(name: str, value: Any, ndim: int) -> Sequence[Any]:
    if not _is_sequence(value):
        return (value,) * max(ndim, 1)  # With no axes, a bad value is still refused.
    if len(value) != ndim:
        is_pair = name == "pad" and ndim == 1 and len(value) == 2
        hint = "; write a (before, after) pair as [(before, after)]" if is_pair else ""
        raise ArgumentError(
            f"{name}={value!r}: must be one integer, or have one entry for each of the "
            f"{ndim} spatial axes{hint}"
        )
    return list(value)


def _parse_outsize(outsize: Outsize, ndim: int) -> tuple[int | None, ...]:
    if outsize is None:
        return (None,) * ndim
    entries = _entries("outsize", outsize, ndim)
    sizes = [size if size is None else integer("outsize", size, 1, outsize) for size in entries]
    return tuple(sizes[:ndim])


def _parse_pad(pad: Pad, ndim: int) -> tuple[tuple[int, int], ...] | None:
    if isinstance(pad, str):
        if pad not in ("same", "valid"):
            raise ArgumentError(f"pad={pad!r}: the only words allowed are 'same' and 'valid'")
        return None if pad == "same" else ((0, 0),) * ndim
    pairs = []
    for entry in _entries("pad", pad, ndim):
        if not _is_sequence(entry):
            pairs.append((integer("pad", entry, 0, pad),) * 2)
        elif len(entry) == 2:
            pairs.append((integer("pad", entry[0], 0, pad), integer("pad", entry[1], 0, pad)))
        else:
            raise ArgumentError(f"pad={pad!r}: an axis takes one integer or a (before, after) pair")
    return tuple(pairs[:ndim])
