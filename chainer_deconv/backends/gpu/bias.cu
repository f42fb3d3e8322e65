// Apply a bias, which may be null, and a slope; sum a bias's gradient. Both at memory speed.
// An array is (n, channels, length), with the length counted in packets of WIDTH items.

constexpr int IN_FLIGHT = 4;  // loads that a thread issues before it waits for one

// They move in one instruction.
struct alignas(WIDTH* ITEM_BYTES) Items {
  item at[WIDTH];
};

// Splitting a 64-bit index costs more than the memory traffic, so it is done only when needed.
__device__ __forceinline__ int64 quotient(int64 value, int64 divisor) {
  return (value | divisor) >> 32 ? value / divisor : unsigned(value) / unsigned(divisor);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    add_bias(Items* __restrict__ array, const item* __restrict__ bias, int64 count, int64 channels,
             int64 length, real slope) {
  // Last block first: the end of the array was written last, and may still be in the cache.
  const int64 first = int64(gridDim.x - 1 - blockIdx.x) * (THREADS * IN_FLIGHT) + threadIdx.x;
  Items held[IN_FLIGHT];
#pragma unroll
  for (int step = 0; step < IN_FLIGHT; ++step)
    if (first + step * THREADS < count) held[step] = array[first + step * THREADS];
#pragma unroll
  for (int step = 0; step < IN_FLIGHT; ++step) {
    const int64 index = first + step * THREADS;
    if (index >= count) return;
    const int64 row = quotient(index, length);
    const real offset = bias ? widen(bias[row - quotient(row, channels) * channels]) : 0;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
      held[step].at[i] = finish(widen(held[step].at[i]) + offset, slope);
    array[index] = held[step];
  }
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

// Block (channel, part) sums its share of the channel's `count` packets.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_parts(const Items* __restrict__ array, real* __restrict__ parts, int64 count,
              int64 length) {
  const int64 channels = gridDim.x, channel = blockIdx.x;
  real total = 0;
  for (int64 first = int64(blockIdx.y) * (THREADS * IN_FLIGHT) + threadIdx.x; first < count;
       first += int64(gridDim.y) * (THREADS * IN_FLIGHT)) {
    Items held[IN_FLIGHT] = {};
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      const int64 index = first + step * THREADS, sample = quotient(index, length);
      if (index < count) held[step] = array[index + (sample * (channels - 1) + channel) * length];
    }
    real sum = 0;
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * WIDTH; ++i) sum += widen(held[i / WIDTH].at[i % WIDTH]);
    total += sum;
  }
  total = block_sum(total);
  if (threadIdx.x == 0) parts[channel * gridDim.y + blockIdx.y] = total;
}

// Block `channel` sums that channel's parts.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_totals(const real* __restrict__ parts, item* __restrict__ totals, int64 count) {
  real total = 0;
  for (int64 i = threadIdx.x; i < count; i += THREADS) total += parts[blockIdx.x * count + i];
  total = block_sum(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = narrow(total);
}
