"""From Chainer's nodes to our operations. The modules fill the table as they are imported."""

from chainer_deconv.tracing.decoding import elements, layers  # noqa: F401
from chainer_deconv.tracing.decoding.moves import broadcast, indexed
from chainer_deconv.tracing.decoding.table import DECODERS

__all__ = ["DECODERS", "broadcast", "indexed"]
