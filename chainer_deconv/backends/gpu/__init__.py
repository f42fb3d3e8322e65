"""What the ``cupy`` and ``cudnn`` back ends share."""
