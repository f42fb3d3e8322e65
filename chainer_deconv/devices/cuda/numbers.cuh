// Number types for every kernel, given ITEM_BYTES. `item` is stored; `real` is summed.
// No header is included, so kernels compile quickly and need no CUDA toolkit.

typedef long long int64;

#if ITEM_BYTES == 2
typedef unsigned short item;
typedef float real;
__device__ __forceinline__ real widen(item value) {
  real wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
  return wide;
}
__device__ __forceinline__ item narrow(real value) {
  item half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}
#else
#if ITEM_BYTES == 4
typedef float item;
#else
typedef double item;
#endif
typedef item real;
__device__ __forceinline__ real widen(item value) { return value; }
__device__ __forceinline__ item narrow(real value) { return value; }
#endif
