"""Whole models, side by side. Run ``python -m benchmarks.models --help``."""
