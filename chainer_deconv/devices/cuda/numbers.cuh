// Number types for every kernel, given ITEM_BYTES. `item` is stored; `real` is summed.

typedef long long int64;

#if ITEM_BYTES == 2
typedef unsigned short item;
typedef float real;
__device__ __forceinline__ real widen(item value) { return from_half(value); }
__device__ __forceinline__ item narrow(real value) { return to_half(value); }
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
