// float16, as its bits. No header is included, so kernels compile quickly and need no CUDA toolkit.

__device__ __forceinline__ float from_half(unsigned short half) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half));
  return wide;
}

__device__ __forceinline__ unsigned short to_half(float wide) {
  unsigned short half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(wide));
  return half;
}
