"""The coefficients by which OpenCL tiles are ranked, in multiplications of one thread.

They count the instructions in matrix.cl, and are not fitted. The ranking has been timed only on an
H100: ``python -m benchmarks.costs --opencl`` prints each candidate's time.
"""

LOCAL_READ = 2  # for each of a thread's rows and columns
ROW_LOAD = 12  # into local memory, with its address
COLUMN_LOAD = 3
SLAB_BARRIERS = 2  # in steps of the sum
