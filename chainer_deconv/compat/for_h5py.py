"""h5py 3 reads text as bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_deconv.compat.repairs import around


@around("chainer.serializers.hdf5:HDF5Deserializer.__call__")
def load_hdf5_text(stock: Callable[..., Any], loader: Any, key: str, value: Any) -> Any:
    if not isinstance(value, str | None):
        return stock(loader, key, value)
    if (loaded := stock(loader, key, None)) is None:  # Either the file has None, or lacks the key.
        return stock(loader, key, value)
    is_text = loaded.dtype.kind == "O" or (loaded.dtype.kind == "S" and value is not None)
    if is_text and loaded.ndim == 0 and isinstance(loaded.item(), bytes):
        loaded = np.array(loaded.item().decode(), object)
    return loaded if value is None else type(value)(loaded)


@around("chainer.serializers.hdf5:HDF5Serializer.__call__")
def save_hdf5_text(stock: Callable[..., Any], saver: Any, key: str, value: Any) -> Any:
    """h5py takes no array of Unicode, so a trainer with a log could not be saved."""
    stock(saver, key, np.array(str(value), object) if isinstance(value, str) else value)
    return value
