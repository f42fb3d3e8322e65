"""CuPy 14 has no cuDNN, and its kernels know float16 only on request.

Nothing here may call CUDA: a program can still set ``CUDA_VISIBLE_DEVICES``, or fork, after it has
imported Chainer.
"""

import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from chainer_deconv.compat.repairs import after, around
from chainer_deconv.core import settings
from chainer_deconv.core.arguments import integer
from chainer_deconv.core.replacing import replace

_FLOAT16_HEADER = "#include <cupy/float16.cuh>\n"
# CuPy's own takes no float, which is what a product of two float16 is.
_ATOMIC_ADD = """
__device__ float16 atomicAdd(float16* sum, float term) {
  return atomicAdd<float16>(sum, float16(term));
}
"""


@around(
    "chainer.backends.cuda:set_max_workspace_size", "chainer.backends.cuda:get_max_workspace_size"
)
def keep_workspace_limit(stock: Callable[..., Any], size: Any = ...) -> Any:
    """Without CuPy's cuDNN, Chainer forgets the limit that it is given."""
    if size is ...:
        return stock() if settings.workspace_limit is None else settings.workspace_limit
    settings.workspace_limit = integer("size", size, least=0)
    return stock(size)


@after("chainer.backends.cuda")
def drop_cudnn_warning(cuda: ModuleType) -> None:
    """Chainer would tell the user to reinstall CuPy, although our cuDNN is there."""
    if cuda.available and importlib.util.find_spec("cudnn"):
        cuda.check_cuda_available._already_warned = True


@after("chainer.backends.cuda")
def declare_float16(cuda: ModuleType) -> None:
    def elementwise(
        stock: Any, in_params: str, out_params: str, operation: str, name: str, **named: Any
    ) -> Any:
        preamble = named.get("preamble", "")
        if "atomicAdd" in operation and "atomicAdd(float16" not in preamble:
            named["preamble"] = _FLOAT16_HEADER + _ATOMIC_ADD + preamble
        elif re.search(r"\bfloat16\b", operation + preamble):
            named["preamble"] = _FLOAT16_HEADER + preamble
        return stock(in_params, out_params, operation, name, **named)

    def raw(stock: Any, code: str, *arguments: Any, **named: Any) -> Any:
        return stock(_FLOAT16_HEADER * ("cupy/carray.cuh" in code) + code, *arguments, **named)

    if cuda.available and int(cuda.cupy.__version__.partition(".")[0]) >= 14:
        for name, wrapper in ("elementwise", elementwise), ("raw", raw):
            replace(cuda, name, wrapper)
            setattr(cuda, name, cuda.memoize()(getattr(cuda, name)))


@around("chainermn.communicators._memory_utility:unpack_params")
def unpack_other_dtypes(
    stock: Callable[..., Any],
    params: Sequence[Any],
    attr_name: str,
    buffer: Any,
    transfer_dtype: Any,
    zero_fill: bool,
    stream: Any = None,
) -> None:
    """``array(copy=False)`` now refuses to convert."""
    offset = 0
    for parameter in params:
        if getattr(parameter, attr_name) is None and zero_fill:
            setattr(parameter, attr_name, parameter.xp.empty_like(parameter.array))
        target = getattr(parameter, attr_name)
        received = target.astype(transfer_dtype, copy=False)
        buffer.to_device(received, received.nbytes, offset, stream)
        offset += received.nbytes
        if received is not target:
            target[...] = received


@around(
    *(
        f"chainer.distributions:{name}.sample_n"
        for name in (
            "Cauchy",
            "Exponential",
            "Geometric",
            "Gumbel",
            "LogNormal",
            "Pareto",
            "Uniform",
        )
    )
)
def sample_float16_in_float32(stock: Callable[..., Any], distribution: Any, n: int) -> Any:
    """CuPy draws no float16."""
    chainer, parameters = sys.modules["chainer"], distribution.params
    first = next(iter(parameters.values()))
    if first.dtype != "float16" or first.xp is not chainer.backends.cuda.cupy:
        return stock(distribution, n)
    wide = {name: chainer.functions.cast(value, "float32") for name, value in parameters.items()}
    (kind,) = (each for each in type(distribution).__mro__ if each.__module__ == stock.__module__)
    return chainer.functions.cast(stock(kind(**wide), n), "float16")
