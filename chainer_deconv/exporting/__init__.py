"""Make Chainer's exporters write a model that is right, or refuse."""
