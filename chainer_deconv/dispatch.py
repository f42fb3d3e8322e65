"""Run a pass on arrays that have been checked."""

import contextlib
from collections.abc import Iterator

from chainer_deconv import arrays, config, selection
from chainer_deconv.arguments import ArgumentError, integer
from chainer_deconv.arrays import Array, Dtype
from chainer_deconv.backends import registry
from chainer_deconv.backends.activation import rectify
from chainer_deconv.backends.base import Problem, Refusal
from chainer_deconv.geometry import Geometry, Pass


@contextlib.contextmanager
def using_backend(backend: str | None, device: int | str | None = None) -> Iterator[None]:
    """Force a back end, in this thread, for the passes that run inside the block.

    This overrides ``CHAINER_DECONV_BACKEND``. If the back end is unavailable, or cannot serve a
    call, the call raises a :class:`RuntimeError` that says why.

    Args:
        backend: The name of a :doc:`back end <backends>`. ``None`` lifts an enclosing block's.
        device: For ``"opencl"`` on NumPy arrays: the device's index, or a part of its name.

    >>> x, W = np.ones((1, 1, 2)), np.ones((1, 1, 2))
    >>> with chainer_deconv.using_backend("numpy"):
    ...     ops.deconvolution(x, W)
    array([[[1., 2., 1.]]])
    """
    if backend is not None:
        registry.check_name("backend", backend)
    if device is not None:
        if backend != "opencl":
            raise ArgumentError(f"device={device!r}: only the opencl back end takes one")
        device = device if isinstance(device, str) else str(integer("device", device, least=0))
    backend_token, device_token = (
        config.forced_backend.set(backend),
        config.forced_device.set(device),
    )
    try:
        yield
    finally:
        config.forced_backend.reset(backend_token)
        config.forced_device.reset(device_token)


def run(
    which: Pass,
    geometry: Geometry,
    dtype: Dtype,
    first: Array,
    second: Array,
    b: Array = None,
    slope: float = 1.0,
) -> Array:
    """The result of a pass, as a new packed array of `dtype`."""
    device = arrays.device_of(first)
    with arrays.on_device(device):
        out = arrays.empty(geometry.shape(which), dtype, device, first)
        if first.size and second.size and out.size:
            dtypes = (first.dtype, second.dtype, dtype) + (() if b is None else (b.dtype,))
            _fill(Problem(which, geometry, dtypes, device, slope), first, second, b, out)
        elif out.size:
            _fill_with_bias(out, b, slope)
    return out


def sum_channels(array: Array, dtype: Dtype) -> Array:
    """Sum over every axis but the second."""
    device = arrays.device_of(array)
    with arrays.on_device(device):
        out = arrays.module(device).empty(array.shape[1], dtype)
        if not array.size:
            out.fill(0)
            return out
        *preferred, last = selection.backend_names(device, config.backend())
        for name in preferred:
            with contextlib.suppress(Refusal):
                registry.load(name).sum_channels(array, out)
                return out
        registry.load(last).sum_channels(array, out)
    return out


def _fill_with_bias(out: Array, b: Array, slope: float) -> None:
    """The result when there is nothing to sum."""
    if arrays.library(arrays.device_of(out)) == "pyopencl.array":  # It cannot broadcast.
        values = arrays.empty(out.shape, out.dtype, arrays.CPU)
        _fill_with_bias(values, None if b is None else b.get(), slope)
        out.set(values)
    else:
        out[...] = 0 if b is None else b.reshape(-1, *[1] * (out.ndim - 2))
        rectify(out, slope)


def _fill(problem: Problem, first: Array, second: Array, b: Array, out: Array) -> None:
    settings = config.current(on_gpu=arrays.library(problem.device) == "cupy")
    failed: tuple[tuple[str, str], ...] = ()
    best = choice = selection.choose(problem, settings, failed)
    while True:
        try:
            return choice.plan(first, second, b, out)
        except (MemoryError, Refusal) as error:
            # Memory may be free again by the next call, so the choice stands.
            best.obstacles[choice.backend] = f"{choice.name} failed in an earlier call: {error}"
            failed += ((choice.backend, choice.name),)
            try:
                choice = selection.choose(problem, settings, failed)
            except Refusal:
                raise error from None
