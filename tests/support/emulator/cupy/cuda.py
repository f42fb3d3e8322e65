"""The stand-in's device, memory, streams and compiler."""

import collections
import contextlib
import ctypes
import types
import weakref
import zlib

import emulation
import numpy as np

GUARD = 64  # bytes after each block
FACTS = {  # Tensor cores are slow to emulate, and these are few multiprocessors to fill.
    "name": b"an emulated GPU",
    "major": 7,
    "minor": 5,
    "multiProcessorCount": 1,
    "sharedMemPerBlockOptin": 64 << 10,
    "sharedMemPerMultiprocessor": 64 << 10,
    "totalGlobalMem": 1 << 30,
}


STATIC, MOST_DYNAMIC, STATIC_SHARED_BYTES = 1, 8, 128


class DriverError(RuntimeError):
    pass


class Device(contextlib.nullcontext):
    id = 0

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return 0

    def use(self):
        pass


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured, self.fork = id(self), None, None
        _by_pointer[self.ptr] = self

    def __enter__(self):
        _entered.append(self)
        _streams[-1] = self
        return self

    def __exit__(self, *_):
        _entered.pop()
        _streams[-1] = _entered[-1]  # As in CuPy, that forgets what `use` has chosen.

    def use(self):
        _streams[-1] = self
        return self

    def begin_capture(self):
        assert self.captured is None and self is not Stream.null
        self.captured = []

    def is_capturing(self):
        return self.captured is not None

    def record(self):
        return self, len(self.captured)

    def wait_event(self, event):
        """A branch runs before all that its stream has captured since the fork."""
        other, place = event
        if self.captured is None:
            self.captured, self.fork = [], place
        else:
            self.captured[other.fork : other.fork] = other.end_capture().work

    def end_capture(self):
        work, self.captured = self.captured, None
        return types.SimpleNamespace(work=work, launch=lambda: [enqueue(each) for each in work])

    def synchronize(self):
        refuse_capture("waiting")


class ExternalStream(Stream):
    pass


def get_current_stream():
    return _streams[-1]


def enqueue(work):
    if _streams[-1].captured is None:
        work()
    else:
        _streams[-1].captured.append(work)


def refuse_capture(what, kind=RuntimeError):
    if _streams[-1].captured is not None:
        raise kind(f"{what} is not allowed during stream capture")


class Memory:
    def __init__(self, block, free):
        self.bytes, self.free, self.ptr = block, free, block.ctypes.data

    def __del__(self):
        assert (self.bytes[-GUARD:] == 255).all(), "something wrote beyond an array"
        self.free.append(self.bytes)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr = ptr


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr


class MemoryPool:
    """It reuses a block at once, and fills it with NaNs."""

    def __init__(self, allocator=None):
        self.allocator, self.free = allocator, collections.defaultdict(list)

    def malloc(self, size):
        if free := self.free[size, _streams[-1]]:
            block = free.pop()
        elif self.allocator:
            block = self.allocator(size).mem.bytes
        else:
            block = np.full(size + GUARD, 255, "u1")
        enqueue(lambda: block.fill(255))
        return MemoryPointer(Memory(block, free), block.ctypes.data)


def get_allocator():
    return _allocators[-1]


@contextlib.contextmanager
def using_allocator(allocator):
    _allocators.append(allocator)
    try:
        yield
    finally:
        _allocators.pop()


def alloc(size):
    return _allocators[-1](size)


class Module:
    def load(self, code):
        self.library = emulation.loaded(code)

    def get_function(self, name):
        return Function(self.library, name)


class Value(bytes):
    def __new__(cls, array):
        return super().__new__(cls, array.tobytes())


class Function:
    def __init__(self, library, name):
        self.library, self.name, self.ptr = library, name, id(self)
        self.sizes = emulation.argument_sizes(library, name)
        self.attributes = {
            STATIC: STATIC_SHARED_BYTES,
            MOST_DYNAMIC: (48 << 10) - STATIC_SHARED_BYTES,
        }
        _functions[self.ptr] = self

    def __call__(self, grid, block, arguments, shared_bytes=0):
        values = [
            np.int64(each.ptr).tobytes() if isinstance(each, MemoryPointer) else bytes(each)
            for each in arguments
        ]
        if shared_bytes > self.attributes[MOST_DYNAMIC]:
            raise DriverError("CUDA_ERROR_INVALID_VALUE: invalid argument")
        launch = self.library, self.name, *grid, *block, shared_bytes, values
        enqueue(lambda: emulation.launch(*launch))


def _launch_kernel(pointer, *numbers):
    function, (*shape, shared_bytes, stream, table, extra) = _functions[pointer], numbers
    assert shape[1:3] == shape[4:] == [1, 1] and not extra
    assert stream == get_current_stream().ptr or _by_pointer[stream].captured is not None
    places = (ctypes.c_uint64 * len(function.sizes)).from_address(table)
    _streams.append(_by_pointer[stream])
    try:
        function(shape[:1], shape[3:4], map(ctypes.string_at, places, function.sizes), shared_bytes)
    finally:
        _streams.pop()


_by_pointer = weakref.WeakValueDictionary()
DEVICE, DEFAULT_POOL, Stream.null = Device(), MemoryPool(), Stream()
Event = cublas = None  # Chainer imports them.
_streams, _entered, _allocators = [Stream.null], [Stream.null], [DEFAULT_POOL.malloc]
_functions = weakref.WeakValueDictionary()

driver = types.SimpleNamespace(
    launchKernel=_launch_kernel,
    CUDADriverError=DriverError,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES=STATIC,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=MOST_DYNAMIC,
    funcGetAttribute=lambda attribute, pointer: _functions[pointer].attributes[attribute],
    funcSetAttribute=lambda pointer, key, value: _functions[pointer].attributes.update(
        {key: value}
    ),
)
function = types.SimpleNamespace(CNumpyArray=Value)
runtime = types.SimpleNamespace(
    is_hip=False,
    driverGetVersion=lambda: 13000,
    getDevice=lambda: 0,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda index: FACTS,
)
nvrtc = types.SimpleNamespace(
    NVRTCError=(),
    getSupportedArchs=lambda: (75,),
    getVersion=lambda: ("emulator", zlib.crc32("".join(emulation.STAND_INS.values()).encode())),
    createProgram=lambda text, *_: text,
    compileProgram=lambda text, options: None,
    getCUBIN=emulation.compiled,
    destroyProgram=lambda text: None,
)
