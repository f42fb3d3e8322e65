// Softmax, its cross-entropy and their gradients. A team of threads shares one pixel's classes.

#include "devices/cuda/packets.cuh"

// A team has one thread, or 32 where the pixels are too few. It is then a warp, or else it is
// spread over its block, so that neighbours can read neighbouring pixels.
struct Sizes {
  int64 samples, classes, pixels, team, is_spread;
};

struct Pixel {
  static constexpr int ABREAST = THREADS / WARP;  // the teams of a block

  int64 number, first, pitch, classes;  // `first` and `pitch` locate its classes
  int team, member;
  bool is_spread, exists;

  INLINE explicit Pixel(const Sizes& sizes)
      : pitch(sizes.pixels), classes(sizes.classes), team(sizes.team), is_spread(sizes.is_spread) {
    number = is_spread ? int64(BLOCK) * ABREAST + THREAD % ABREAST
                       : (int64(BLOCK) * THREADS + THREAD) / (team == 1 ? 1 : WARP);
    member = is_spread ? THREAD / ABREAST : THREAD & (team - 1);
    first = number + quotient(number, pitch) * (classes - 1) * pitch;
    if (!(exists = number < sizes.samples * pitch)) classes = 0;
  }

  // Calls visit(class, element) for this thread's share.
  template <class Visit>
  INLINE void each_class(Visit visit) const {
#pragma unroll 4
    for (int k = member; k < classes; k += team) visit(k, first + k * pitch);
  }

  // Over the team, in a fixed order. The whole block must call it.
  template <class Join>
  INLINE real joined(real own, Join join) const {
    __shared__ real of_warps[THREADS / WARP][ABREAST];
    for (int gap = team / 2; gap >= (is_spread ? ABREAST : 1); gap /= 2)
      own = join(own, __shfl_xor_sync(~0u, own, gap));
    if (!is_spread) return own;
    if (THREAD % WARP < ABREAST) of_warps[THREAD / WARP][THREAD % WARP] = own;
    __syncthreads();
    own = of_warps[0][THREAD % ABREAST];
    for (int warp = 1; warp < THREADS / WARP; ++warp)
      own = join(own, of_warps[warp][THREAD % ABREAST]);
    __syncthreads();
    return own;
  }

  INLINE real sum(real own) const {
    return joined(own, [](real a, real b) { return a + b; });
  }
};

// The labels and the losses may be null, and so may the weights.
ENTRY(THREADS, 1)
softmax(const Element* __restrict__ x, const int* labels, const real* weights,
        Element* __restrict__ y, real* losses, Sizes sizes, int64 ignored) {
  const Pixel pixel(sizes);
  real peak = __uint_as_float(0xff800000), sum = 0;  // minus infinity
  pixel.each_class([&](int, int64 at) { peak = fmax(peak, x[at].get()); });
  peak = pixel.joined(peak, [](real a, real b) { return fmax(a, b); });
  pixel.each_class([&](int, int64 at) { sum += exp(x[at].get() - peak); });
  const real inverse = 1 / (sum = pixel.sum(sum));
  pixel.each_class([&](int, int64 at) { y[at].set(0, exp(x[at].get() - peak) * inverse); });
  if (!labels || pixel.member || !pixel.exists) return;
  const int label = labels[pixel.number];
  real loss = label == ignored ? 0 : __uint_as_float(0x7fffffff);  // NaN, if it is out of range
  if (label != ignored && label >= 0 && label < pixel.classes)
    loss = (peak - x[pixel.first + label * pixel.pitch].get() + log(sum)) *
           (weights ? weights[label] : 1);
  losses[pixel.number] = loss;
}

ENTRY(THREADS, 1)
softmax_gradient(const Element* __restrict__ y, const Element* __restrict__ gy,
                 Element* __restrict__ gx, Sizes sizes) {
  const Pixel pixel(sizes);
  real sum = 0;
  pixel.each_class([&](int, int64 at) { sum += y[at].get() * gy[at].get(); });
  sum = pixel.sum(sum);
  pixel.each_class([&](int, int64 at) { gx[at].set(0, y[at].get() * (gy[at].get() - sum)); });
}

// The pixels' factors are `step` apart: 1, or 0 for one that they share.
ENTRY(THREADS, 1)
cross_entropy_gradient(const Element* __restrict__ y, const int* labels, const real* weights,
                       const real* factors, Element* __restrict__ gx, Sizes sizes, int64 ignored,
                       int64 step) {
  const Pixel pixel(sizes);
  if (!pixel.exists) return;
  const int label = labels[pixel.number];
  const bool is_weighted = weights && label >= 0 && label < pixel.classes;
  const real factor = factors[pixel.number * step] * (is_weighted ? weights[label] : 1);
  pixel.each_class([&](int k, int64 at) {
    gx[at].set(0, label == ignored ? 0 : (y[at].get() - (k == label)) * factor);
  });
}

ENTRY(THREADS, 1) counted(const int* labels, float* ones, int64 count, int64 ignored) {
  const int64 i = int64(BLOCK) * THREADS + THREAD;
  if (i < count) ones[i] = labels[i] != ignored;
}
