"""Chainer's graph nodes: ours, and how to read stock's."""
