// Apply formula number CHOSEN to packed arrays of `count` elements.

#include "devices/cuda/packets.cuh"
#include "leaky_relu.h"

constexpr bool IS_GPU = true;

INLINE real formula(real a, real b, real c, real p) {
  const real zero = 0;
  int number = 0;
#define FORMULA(name, result) \
  if (number++ == CHOSEN) return result;
#include "formulas.h"
  return zero;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    apply(const item* a, const item* b, const item* c, item* result, int64 count, real p) {
  const int64 packets = count / WIDTH, first = int64(BLOCK) * (THREADS * IN_FLIGHT) + THREAD;
  Packet left[IN_FLIGHT], right[IN_FLIGHT] = {}, third[IN_FLIGHT] = {};
#pragma unroll
  for (int step = 0; step < IN_FLIGHT; ++step)
    if (const int64 i = first + step * THREADS; i < packets) {
      left[step] = reinterpret_cast<const Packet*>(a)[i];
      if (INPUTS > 1) right[step] = reinterpret_cast<const Packet*>(b)[i];
      if (INPUTS > 2) third[step] = reinterpret_cast<const Packet*>(c)[i];
    }
#pragma unroll
  for (int step = 0; step < IN_FLIGHT; ++step)
    if (const int64 i = first + step * THREADS; i < packets) {
#pragma unroll
      for (int j = 0; j < WIDTH; ++j)
        left[step].at[j] = narrow(formula(widen(left[step].at[j]), widen(right[step].at[j]),
                                          widen(third[step].at[j]), p));
      reinterpret_cast<Packet*>(result)[i] = left[step];
    }
  if (const int64 i = packets * WIDTH + first; i < count)
    result[i] =
        narrow(formula(widen(a[i]), INPUTS > 1 ? widen(b[i]) : 0, INPUTS > 2 ? widen(c[i]) : 0, p));
}
