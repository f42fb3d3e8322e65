"""What CUDA and OpenCL share: the way that kernels are planned, and the direct kernels.

Those are written in what OpenCL C and CUDA C++ have in common, plus a few macros that each back end
defines in its *dialect*.
"""
