"""SciPy's sparse matrices now refuse float16, which they used to widen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_deconv.compat.repairs import around


@around("chainer.functions.math.sparse_matmul:_coo_matmul_cpu")
def widen_sparse_values(stock: Callable[..., Any], values: Any, *others: Any) -> Any:
    return stock(values.astype(np.promote_types(values.dtype, np.float32), copy=False), *others)
