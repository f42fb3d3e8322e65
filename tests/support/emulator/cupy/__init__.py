"""A stand-in for CuPy, with which the code for a GPU runs on a CPU. Put its parent on PYTHONPATH.

It has what that code and its tests need: arrays over NumPy's, pools of poisoned memory, our kernels
through the emulator, and streams that capture. It cannot run Chainer's own kernels.
"""

import math
import sys
import types

import numpy as np

from cupy import cuda

__version__ = "14.0.0"
is_emulated = True


def _on_host(value):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind == "f":
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(_on_host, value)) if type(value) in (tuple, list) else value


def _bound(function, arguments, named):
    """It keeps no array's memory from going back to its pool, and nor does a real launch."""
    arguments, named = _on_host(arguments), {key: _on_host(each) for key, each in named.items()}
    return np.errstate(all="ignore")(lambda: function(*arguments, **named))


def _computing(function, library=None):
    def compute(*arguments, out=None, **named):
        if library:
            cuda.refuse_capture(f"calling {library} API", NotImplementedError)
        call = _bound(function, arguments, named)
        found = np.asarray(call())
        if out is None:
            out = empty(found.shape, found.dtype)
        host = out._host
        cuda.enqueue(np.errstate(all="ignore")(lambda: np.copyto(host, call(), "unsafe")))
        return out

    return compute


def _viewing(function):
    def view(array, *arguments, **named):
        found = _bound(function, (array, *arguments), named)()
        if isinstance(found, list):
            return [ndarray(each, array._memory) for each in found]
        if np.may_share_memory(found, array._host) or not found.size:
            return ndarray(found, array._memory)
        return _computing(function)(array, *arguments, **named)

    return view


def _item(array, index):
    index = index if isinstance(index, tuple) else (index,)
    return array[index if any(each is ... for each in index) else (*index, ...)]


class ndarray:
    __array_ufunc__ = __hash__ = base = None
    __array_priority__ = 100

    def __init__(self, host, memory, pointer=None, strides=None):
        if pointer:
            facts = {
                "shape": host,
                "typestr": np.dtype(memory).str,
                "strides": strides,
                "version": 3,
            }
            place = types.SimpleNamespace(
                __array_interface__=facts | {"data": (pointer.mem.ptr, False)}
            )
            host, memory = np.asarray(place), pointer.mem
        elif isinstance(host, tuple):  # As in CuPy: a shape and a dtype.
            host, memory = (fresh := empty(host, memory))._host, fresh._memory
        self._host, self._memory, self.device = host, memory, cuda.DEVICE
        self.data = cuda.MemoryPointer(memory, host.ctypes.data)
        for name in "shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes", "flags":
            setattr(self, name, getattr(host, name))
        self._c_contiguous = host.flags.c_contiguous

    T = property(_viewing(np.transpose))
    __getitem__ = _viewing(_item)
    dot = __matmul__ = _computing(np.dot, "cuBLAS")

    def __setitem__(self, index, value):
        cuda.enqueue(_bound(np.ndarray.__setitem__, (self, index, value), {}))

    def __len__(self):
        return len(self._host)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, kinds, arguments, named):
        return getattr(sys.modules[__name__], function.__name__)(*arguments, **named)

    def fill(self, value):
        self[...] = value

    def get(self, *_, **__):
        cuda.refuse_capture("a D2H transfer")
        return self._host.copy()

    def set(self, host):
        cuda.refuse_capture("an H2D transfer")
        self._host[...] = host

    def astype(self, dtype, order="K", copy=True):
        return self if self.dtype == dtype and not copy else _computing(np.array)(self, dtype)

    def copy(self, order="C"):
        return self.astype(self.dtype)


VIEWS = "reshape ravel transpose swapaxes squeeze view"
METHODS = "sum mean var std max min argmax all any clip __neg__ __abs__ __invert__"
READS = "item tolist tobytes __bool__ __float__ __int__"
OPERATORS = "add sub mul truediv pow and or eq ne lt le gt ge radd rsub rmul rtruediv"

for _name in VIEWS.split():
    setattr(ndarray, _name, _viewing(getattr(np.ndarray, _name)))
for _name in METHODS.split():
    setattr(ndarray, _name, _computing(getattr(np.ndarray, _name)))
for _name in READS.split():
    setattr(ndarray, _name, lambda self, name=_name: getattr(self.get(), name)())
for _name in OPERATORS.split():

    def _operate(self, other, name=f"__{_name}__", out=None):
        if hasattr(other, "creator_node"):
            return NotImplemented
        return _computing(getattr(np.ndarray, name))(self, other, out=out)

    setattr(ndarray, f"__{_name}__", _operate)
    if _name in ("add", "sub", "mul", "truediv"):
        setattr(ndarray, f"__i{_name}__", lambda a, b, operate=_operate: operate(a, b, out=a))


def empty(shape, dtype=float):
    size = int(np.prod(shape, dtype=int)) * np.dtype(dtype).itemsize
    pointer = cuda.alloc(size)
    return ndarray(pointer.mem.bytes[:size].view(dtype).reshape(shape), pointer.mem)


def array(value, dtype=None, order=None):
    if isinstance(value, ndarray):
        return value.astype(dtype or value.dtype)
    host = np.asarray(value, dtype)
    (copy := empty(host.shape, host.dtype)).set(host)
    return copy


def asarray(value, dtype=None, order=None):
    is_fit = isinstance(value, ndarray) and (dtype is None or value.dtype == dtype)
    return value if is_fit else array(value, dtype)


def ascontiguousarray(value):
    return value if value._c_contiguous else value.copy()


def get_array_module(*arrays):
    return sys.modules[__name__] if any(isinstance(each, ndarray) for each in arrays) else np


class RandomState:
    def __init__(self, seed=None):
        self.seed(seed)

    def seed(self, seed):
        self._own = np.random.default_rng(seed)

    def random_sample(self, size=None, dtype=float):
        cuda.refuse_capture("calling cuRAND API", NotImplementedError)
        return array(self._own.random(size), dtype)

    def normal(self, loc=0, scale=1, size=None, dtype=float):
        return (self.random_sample(size, dtype) - 0.5) * 12**0.5 * scale + loc


class ElementwiseKernel:
    """A few of Chainer's kernels have stand-ins."""

    def __init__(self, in_params, out_params, operation, name, **_):
        self.name = name

    def __call__(self, *arguments):
        return getattr(self, self.name)(*arguments)

    def weight_decay(self, p, rate, g):
        g += rate * p

    def momentum_sgd(self, grad, lr, momentum, param, v):
        v[...] = momentum * v - lr * grad
        param += v

    def dropout_fwd(self, x, draws, scale, ratio):
        return (mask := ((draws >= ratio) * scale).astype(x.dtype)), x * mask

    def softplus_fwd(self, x, beta, beta_inv):
        return _computing(np.logaddexp)(x * beta, 0) * beta_inv

    def elementwise_erf(self, x):
        return _computing(lambda x: np.vectorize(math.erf, [x.dtype])(x))(x)

    def div_bwd(self, numerator, divisor, gy):
        return gy / divisor, -gy * numerator / divisor**2


def __getattr__(name):
    if name.startswith("_") or not callable(found := getattr(np, name)) or isinstance(found, type):
        return getattr(np, name)
    if name in ("broadcast_to", "expand_dims", "moveaxis", "reshape", "rollaxis", "split"):
        return _viewing(found)
    return _computing(found)


def _module(name, **members):
    vars(module := sys.modules.setdefault(name, types.ModuleType(name))).update(members)
    return module


def memoize(for_each_device=False):
    return lambda function: function


fuse = memoize
dot, einsum, matmul, tensordot = (
    _computing(each, "cuBLAS") for each in (np.dot, np.einsum, np.matmul, np.tensordot)
)
random = _module(
    "cupy.random",
    RandomState=RandomState,
    state=RandomState(),
    get_random_state=lambda: random.state,
    seed=lambda seed: random.state.seed(seed),
    rand=lambda *size, dtype=float: random.state.random_sample(size, dtype),
    normal=lambda *arguments, **named: random.state.normal(*arguments, **named),
)
get_default_memory_pool = get_default_pinned_memory_pool = lambda: cuda.DEFAULT_POOL
_module("cupy._util", PerformanceWarning=RuntimeWarning)
for _name in "cupyx", "cupyx.scipy", "cupyx.scipy.linalg", "cupyx.scipy.special":
    _module(_name)
