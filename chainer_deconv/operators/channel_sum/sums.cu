// Sum (samples, channels, pixels) for each channel.

#include "devices/cuda/slices.cuh"

template <int N>
INLINE double part_sum(const Element* array, const Slices& slices, unsigned block) {
  double total = 0;
  each_batch<N>(slices, block, [&](const int64* at, int valid) {
    PacketOf<N> held[IN_FLIGHT];
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) held[step] = load<N>(array, at[step]);
    real sum = 0;
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * N; ++i)
      if (i / N < valid) sum += held[i / N].get(i % N);
    total += sum;
  });
  return total;
}

// To conclude, it needs only a block for each channel.
ENTRY(THREADS, 1)
channel_sum(const Element* __restrict__ array, PacketOf<1, RESULT_BYTES>* totals, Sums* of_parts,
            Slices slices, int64 phases) {
  if (phases & MEASURE) {
    const double own =
        slices.is_wide ? part_sum<WIDTH>(array, slices, BLOCK) : part_sum<1>(array, slices, BLOCK);
    publish_sums(of_parts, BLOCK, {own, 0});
  }
  if (phases & CONCLUDE) {
    const Sums total =
        sum_up(slices.parts, [&](int64 i) { return of_parts[BLOCK * slices.parts + i]; });
    if (THREAD == 0) totals[BLOCK].at[0] = RESULT_BYTES == 2 ? to_half(total.first) : total.first;
  }
}
