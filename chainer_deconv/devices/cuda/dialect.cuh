// The words of kernels that OpenCL shares, in CUDA C++.

#define INLINE __device__ __forceinline__
#define CONSTEXPR constexpr
#define GLOBAL
#define SHARED __shared__
#define ENTRY(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define SYNCHRONISE() __syncthreads()

typedef unsigned long long uint64;
