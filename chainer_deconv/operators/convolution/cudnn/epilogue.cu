// Apply a bias, which may be null, and a slope, in place.
// The array is (n, channels, length), with the length counted in packets.

#include "devices/cuda/packets.cuh"
#include "operators/convolution/gpu/epilogue.h"

extern "C" __global__ void __launch_bounds__(THREADS)
    add_bias(Packet* __restrict__ array, const item* __restrict__ bias, int64 count, int64 channels,
             int64 length, real slope) {
  // Last block first: the end of the array was written last, and may still be in the cache.
  const int64 first = int64(gridDim.x - 1 - blockIdx.x) * (THREADS * IN_FLIGHT) + threadIdx.x;
  Packet held[IN_FLIGHT];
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
