"""The ``cudnn`` back end. Its entry point is ``backend``."""
