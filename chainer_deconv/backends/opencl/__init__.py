"""The ``opencl`` back end. Its entry point is ``backend``."""
