"""A folder for each operator, with its problem and its kernels. Nothing here imports Chainer."""
