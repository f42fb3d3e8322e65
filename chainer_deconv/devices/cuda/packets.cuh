// For kernels that run at memory speed, in blocks of THREADS, on packets of WIDTH elements.
// A thread issues IN_FLIGHT loads before it waits for one.

// They move in one instruction.
struct alignas(WIDTH* ITEM_BYTES) Packet {
  item at[WIDTH];
};

// Splitting a 64-bit index costs more than the memory traffic, so it is done only when needed.
__device__ __forceinline__ int64 quotient(int64 value, int64 divisor) {
  return (value | divisor) >> 32 ? value / divisor : unsigned(value) / unsigned(divisor);
}

// Valid in thread 0. The order of the additions is fixed, so the result repeats bitwise.
__device__ real block_sum(real value) {
  __shared__ real sums[THREADS];
  sums[threadIdx.x] = value;
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  return sums[threadIdx.x];
}
