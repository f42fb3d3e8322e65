"""The back ends: the libraries that can run a kernel. Each is checked on first use."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chainer_deconv.core import settings
from chainer_deconv.core.arguments import integer
from chainer_deconv.core.errors import ArgumentError, NotInstalled, Refusal
from chainer_deconv.devices import CPU, Device, gpu
from chainer_deconv.devices.cpu import device as host
from chainer_deconv.devices.cpu import native
from chainer_deconv.devices.cuda import cudnn
from chainer_deconv.devices.cuda import device as cuda
from chainer_deconv.devices.opencl import platforms
from chainer_deconv.engine.operator import Operator


class Backend(NamedTuple):
    describe: Callable[[], str]  # It raises if the back end cannot work on this machine.
    home: Device  # where a program that has no arrays yet should put them
    delegates: tuple[str, ...] = ()  # If it is forced, these run the operators that it lacks.


BACKENDS = {
    "native": Backend(native.describe, CPU, ("numpy",)),
    "numpy": Backend(host.describe, CPU),
    "cupy": Backend(cuda.describe, gpu(0)),
    "cudnn": Backend(cudnn.describe, gpu(0), ("cupy",)),
    "opencl": Backend(platforms.describe, CPU, ("native", "numpy")),
}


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
        check_name("backend", backend)
    if device is not None:
        if backend != "opencl":
            raise ArgumentError(f"device={device!r}: only the opencl back end takes one")
        device = device if isinstance(device, str) else str(integer("device", device, least=0))
    backend_token = settings.forced_backend.set(backend)
    device_token = settings.forced_device.set(device)
    try:
        yield
    finally:
        settings.forced_backend.reset(backend_token)
        settings.forced_device.reset(device_token)


def check_name(argument: str, name: object) -> None:
    if not isinstance(name, str) or name not in BACKENDS:
        raise ArgumentError(f"{argument}={name!r}: must be one of {', '.join(BACKENDS)}")


def allowed(operator: Operator, device: Device, forced: str | None) -> list[str]:
    """The back ends that may run an operator on a device's arrays, in order of preference."""
    names = device.backends
    if forced is not None:
        check_name(settings.BACKEND_VARIABLE, forced)
        if forced not in (*names, *device.backends_if_forced):
            raise ArgumentError(
                f"backend={forced!r} does not take arrays on {device.name}: "
                f"move them, or use {' or '.join(names)}"
            )
        if forced in operator.modules:
            return [forced]
        names = tuple(name for name in BACKENDS[forced].delegates if name in names)
    return [name for name in names if name in operator.modules]


def require(name: str) -> None:
    """Raise a Refusal that says why the back end is unavailable, and how to fix that."""
    if fault := _fault(name):
        state = "not installed" if isinstance(fault, NotInstalled) else "broken"
        raise type(fault)(f"{state}: {fault}")


@functools.cache
def warn_if_slow(name: str) -> None:
    """Once. Without the core every call is right, so nothing else would tell."""
    if name == "native" and (fault := _fault(name)):
        warnings.warn(
            f"chainer_deconv runs on NumPy, several times slower, because {fault}. "
            f"To choose that, set {settings.BACKEND_VARIABLE}=numpy.",
            RuntimeWarning,
            stacklevel=1,
        )


@functools.cache
def _fault(name: str) -> Refusal | None:
    try:
        BACKENDS[name].describe()
    except ArgumentError:  # A bad setting is an error of the calls that it affects.
        return None
    except Refusal as refusal:
        return refusal
    except Exception as error:
        return Refusal(" ".join(f"{type(error).__name__}: {error}".split()))
    return None
