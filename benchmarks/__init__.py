"""Side-by-side timings. Run ``python -m benchmarks --help``."""

import os

# A small tensor must not settle in the vast workspace of PyTorch's search, and so keep it alive.
os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:2048")
