"""The ``cudnn`` back end: ``planning`` needs no GPU, and ``graph`` calls cuDNN."""
