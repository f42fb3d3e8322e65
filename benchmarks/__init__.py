"""Side-by-side timings. Run ``python -m benchmarks --help``."""

import os

# NumPy asks for huge pages, and PyTorch only if told. Without them it is up to twice as slow.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
