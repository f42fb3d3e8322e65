"""The ``cupy`` back end. Its entry point is ``backend``."""
