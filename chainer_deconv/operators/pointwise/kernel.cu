// Apply formula number CHOSEN to INPUTS arrays of any strides, which are broadcast to the result.

#include "devices/cuda/packets.cuh"
#include "chosen.h"

// What an input has for each of the result's packets. Only a lone input may be SCATTERED,
// since several would take too many registers.
enum { PACKET, ONE_ELEMENT, SCATTERED };
struct Scatter {
  int64 kind, places[WIDTH];  // from the first element
};

// The innermost axis comes first. Strides count elements: the result's, and then the inputs'.
// If it is wide, the result is made of packets, and each input has a Scatter.
// If it is small, every index fits 32 bits, and `n * magics[i] >> shifts[i]` is `n / sizes[i]`.
struct Layout {
  int64 count, axes, is_wide, is_small, sizes[AXES], magics[AXES], shifts[AXES], strides[AXES][4];
  Scatter of[INPUTS];
};

struct Arrays {
  PacketOf<1, RESULT_BYTES>* result;
  const PacketOf<1, A_BYTES>* a;
  const PacketOf<1, B_BYTES>* b;
  const PacketOf<1, C_BYTES>* c;
};

template <int N, int BYTES>
INLINE PacketOf<N, BYTES> fetch(const PacketOf<1, BYTES>* array, int64 element,
                                const Scatter& scatter) {
  if (N == 1 || scatter.kind == PACKET) return load<N>(array, element);
  PacketOf<N, BYTES> gathered;
#pragma unroll
  for (int i = 0; i < N; ++i) gathered.at[i] = array[element].at[0];
  if (INPUTS > 1 || scatter.kind == ONE_ELEMENT) return gathered;
#pragma unroll
  for (int i = 1; i < N; ++i) gathered.at[i] = array[element + scatter.places[i]].at[0];
  return gathered;
}

// On STEPS packets, THREADS apart, of which the first starts at the element `first`.
template <class Index, int N, int STEPS>
INLINE void apply_from(int64 first, const Arrays& arrays, const Layout& layout, real p) {
  PacketOf<N, A_BYTES> a[STEPS];
  PacketOf<N, B_BYTES> b[STEPS] = {};
  PacketOf<N, C_BYTES> c[STEPS] = {};
  Index targets[STEPS];
  const auto exists = [&](int step) { return first + (step * THREADS + 1) * N <= layout.count; };
#pragma unroll
  for (int step = 0; step < STEPS; ++step)
    if (exists(step)) {
      Index rest = first + step * THREADS * N, at[4] = {};
#pragma unroll
      for (int axis = 0; axis < AXES; ++axis) {
        const bool is_last = axis + 1 == layout.axes;
        const Index size = layout.sizes[axis];
        const Index outer = is_last ? 0
                            : sizeof(Index) == 8 && !layout.is_small
                                ? quotient(rest, size)
                                : uint64(unsigned(rest)) * unsigned(layout.magics[axis]) >>
                                      int(layout.shifts[axis]);
#pragma unroll
        for (int j = 0; j <= INPUTS; ++j)
          at[j] += (rest - outer * size) * Index(layout.strides[axis][j]);
        if (is_last) break;
        rest = outer;
      }
      targets[step] = at[0], a[step] = fetch<N>(arrays.a, at[1], layout.of[0]);
      if (INPUTS > 1) b[step] = fetch<N>(arrays.b, at[2], layout.of[1 % INPUTS]);
      if (INPUTS > 2) c[step] = fetch<N>(arrays.c, at[3], layout.of[2 % INPUTS]);
    }
#pragma unroll
  for (int step = 0; step < STEPS; ++step)
    if (exists(step)) {
      PacketOf<N, RESULT_BYTES> result;
#pragma unroll
      for (int i = 0; i < N; ++i)
        result.set(i, formula(a[step].get(i), b[step].get(i), c[step].get(i), p));
      store(arrays.result, targets[step], result);
    }
}

ENTRY(THREADS, 1)
apply(decltype(Arrays::result) result, decltype(Arrays::a) a, decltype(Arrays::b) b,
      decltype(Arrays::c) c, Layout layout, real p) {
  const Arrays arrays = {result, a, b, c};
  const int64 first = int64(BLOCK) * (THREADS * IN_FLIGHT) + THREAD;
  if (!layout.is_wide && layout.is_small)
    return apply_from<int, 1, IN_FLIGHT>(first, arrays, layout, p);
  if (!layout.is_wide) return apply_from<int64, 1, IN_FLIGHT>(first, arrays, layout, p);
  apply_from<int64, WIDTH, IN_FLIGHT>(first * WIDTH, arrays, layout, p);
  if (first < WIDTH)
    apply_from<int64, 1, 1>(layout.count / WIDTH * WIDTH + first, arrays, layout, p);
}
