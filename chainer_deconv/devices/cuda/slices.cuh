// Sums over slices of a packed array, each cut into parts. A block takes one part of one slice.
// slices.py has the terms. Sums are made in a fixed order, so they repeat bitwise.

#include "packets.cuh"

// `count`, `length` and `gap` count packets, which have one element unless `is_wide`.
struct Slices {
  int64 parts, count, length, gap, is_wide;

  INLINE int64 slice(unsigned block) const { return block / unsigned(parts); }
  INLINE int64 part(unsigned block) const { return block % unsigned(parts); }
};

// A kernel whose slices have one part does both in one launch.
// If many slices share a sum, a launch in between, with a block for each sum, can JOIN their parts.
enum { MEASURE = 1, CONCLUDE = 2, JOIN = 4 };

// The second launch goes backwards, and so starts with what is still in the cache.
INLINE unsigned own_block(int64 phases) {
  return (phases & ~JOIN) == CONCLUDE ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

// Calls visit(at, valid) until this thread's packets are done. `at` has the first elements of
// IN_FLIGHT packets. Those after the first `valid` repeat the first, so all can be loaded.
template <int N, class Visit>
INLINE void each_batch(const Slices& slices, unsigned block, Visit visit) {
  const int64 start = slices.slice(block) * slices.length, batch = blockDim.x * IN_FLIGHT;
  for (int64 first = slices.part(block) * batch + threadIdx.x; first < slices.count;
       first += slices.parts * batch) {
    int64 at[IN_FLIGHT];
    int valid = 0;
#pragma unroll
    for (int step = 0; step < IN_FLIGHT; ++step) {
      int64 index = first + step * blockDim.x;
      if (index < slices.count) ++valid;
      else index = first;
      at[step] = (start + index + quotient(index, slices.length) * slices.gap) * N;
    }
    visit(at, valid);
  }
}

struct Sums {
  double first, second;
};

// Every thread gets them.
INLINE Sums block_sums(Sums own) {
  __shared__ Sums of_warps[THREADS / WARP];
  own = {team_sum<WARP>(own.first), team_sum<WARP>(own.second)};
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = own;
  __syncthreads();
  Sums total = {0, 0};
  for (int warp = 0; warp < blockDim.x / WARP; ++warp)
    total.first += of_warps[warp].first, total.second += of_warps[warp].second;
  __syncthreads();
  return total;
}

// Leaves a part's sums where this block, or any of a later launch, can read them.
INLINE void publish_sums(Sums* of_parts, unsigned block, Sums own) {
  own = block_sums(own);
  if (threadIdx.x == 0) of_parts[block] = own;
  __syncthreads();
}

// The sums of term(i), for i from 0 to `count`.
template <class Term>
INLINE Sums sum_up(int64 count, Term term) {
  Sums own = {0, 0};
  for (int64 i = threadIdx.x; i < count; i += blockDim.x) {
    const Sums found = term(i);
    own.first += found.first, own.second += found.second;
  }
  return block_sums(own);
}
