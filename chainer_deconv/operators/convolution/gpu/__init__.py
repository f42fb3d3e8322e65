"""What CUDA and OpenCL share: the way that programs are planned, and the direct kernels.

Those are written in what OpenCL C and CUDA C++ have in common, plus a few macros that each device
defines in its *dialect*.
"""
