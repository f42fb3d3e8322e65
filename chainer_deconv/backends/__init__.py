"""Ways to compute the three passes. Nothing here imports Chainer."""
