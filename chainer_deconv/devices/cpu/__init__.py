"""The host, and the C++ core in ``src``."""
