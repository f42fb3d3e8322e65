// Sum (n, channels, length) for each channel, in two steps. The length counts packets.

#include "devices/cuda/packets.cuh"

// Block (channel, part) sums its share of the channel's `count` packets.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_parts(const Packet* __restrict__ array, real* __restrict__ parts, int64 count, int64 length,
              int64 channels) {
  const int64 channel = blockIdx.x % unsigned(channels), part = blockIdx.x / unsigned(channels),
              part_count = gridDim.x / unsigned(channels);
  real total = 0;
  for (int64 first = part * (THREADS * IN_FLIGHT) + threadIdx.x; first < count;
       first += part_count * (THREADS * IN_FLIGHT)) {
    Packet held[IN_FLIGHT] = {};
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
  if (threadIdx.x == 0) parts[channel * part_count + part] = total;
}

// Block `channel` sums that channel's parts.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_totals(const real* __restrict__ parts, item* __restrict__ totals, int64 count) {
  real total = 0;
  for (int64 i = threadIdx.x; i < count; i += THREADS) total += parts[blockIdx.x * count + i];
  total = block_sum(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = narrow(total);
}
