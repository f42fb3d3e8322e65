// The words of kernels that CUDA shares, in OpenCL C 1.2. `item` is stored; `real` is summed.

#define INLINE static inline __attribute__((always_inline))
#define CONSTEXPR
#define GLOBAL __global
#define SHARED __local
#define ENTRY(threads, blocks) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define THREAD ((unsigned)get_local_id(0))
#define BLOCK ((unsigned)get_group_id(0))
#define SYNCHRONISE() barrier(CLK_LOCAL_MEM_FENCE)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef long int64;
typedef ulong uint64;

#if ITEM_BYTES == 2
// Every device can convert float16, though few can compute with it.
typedef ushort item;
typedef float real;
INLINE real widen(item value) { return vload_half(0, (const half*)&value); }
INLINE item narrow(real value) {
  item bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return bits;
}
#else
#if ITEM_BYTES == 4
typedef float item;
#else
typedef double item;
#endif
typedef item real;
INLINE real widen(item value) { return value; }
INLINE item narrow(real value) { return value; }
#endif
