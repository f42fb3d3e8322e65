"""What the ``cupy`` and ``cudnn`` back ends share. Only ``sources`` imports without CuPy."""
