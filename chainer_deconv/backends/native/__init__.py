"""The ``native`` back end: Python plans, and the C++ in ``src`` runs. See ``backend``."""
