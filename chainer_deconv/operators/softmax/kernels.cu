// Softmax, its cross-entropy and their gradients. A team of threads shares one pixel's classes.

#include "devices/cuda/packets.cuh"

constexpr int BLOCKS = ITEM_BYTES == 8 ? 2 : 4;  // These leave registers for the HELD classes.

// A team has up to 32 threads, a power of two. They are adjacent, or as far `apart` as a block has
// `teams`, so that neighbours read neighbouring pixels.
struct Sizes {
  int64 samples, classes, pixels, team, teams, apart;
};

struct Pixel {
  int64 number, first, pitch;  // `first` and `pitch` locate its classes
  int classes, team, member, apart;
  bool exists;

  INLINE explicit Pixel(const Sizes& sizes)
      : pitch(sizes.pixels), classes(sizes.classes), team(sizes.team), apart(sizes.apart) {
    number = int64(BLOCK) * sizes.teams + (apart > 1 ? THREAD & (apart - 1) : THREAD / team);
    member = THREAD / apart & (team - 1);
    first = number + quotient(number, pitch) * (classes - 1) * pitch;
    if (!(exists = number < sizes.samples * pitch)) classes = 0;
  }

  // Calls visit(class, element, slot) for this thread's share. The first HELD have a slot.
  template <class Visit>
  INLINE void each_class(Visit visit) const {
    int k = member;
    int64 at = first + k * pitch;
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot, k += team, at += team * pitch) {
      if (k >= classes) return;
      visit(k, at, slot);
    }
#pragma unroll 4
    for (; k < classes; k += team, at += team * pitch) visit(k, at, -1);
  }

  // Over the team, in a fixed order. The whole block must call it.
  template <class Join>
  INLINE real joined(real own, Join join) const {
    __shared__ real of_threads[THREADS];
    for (int gap = min(team * apart, WARP) / 2; gap >= apart; gap /= 2)
      own = join(own, __shfl_xor_sync(~0u, own, gap));
    if (apart == 1) return own;
    of_threads[THREAD] = own;
    __syncthreads();
    const int step = max(apart, WARP);
    int thread = THREAD & (apart - 1);
    for (own = of_threads[thread]; (thread += step) < THREADS;) own = join(own, of_threads[thread]);
    __syncthreads();
    return own;
  }

  INLINE real sum(real own) const {
    return joined(own, [](real a, real b) { return a + b; });
  }
};

// A thread's share of an array. What has a slot is read once, all at the same time.
struct Share {
  const Element* __restrict__ array;
  real held[HELD] = {};

  INLINE Share(const Element* __restrict__ array, const Pixel& pixel) : array(array) {
    pixel.each_class([&](int, int64 at, int slot) {
      if (slot >= 0) held[slot] = array[at].get();
    });
  }

  INLINE real operator()(int64 at, int slot) const {
    return slot < 0 ? array[at].get() : held[slot];
  }
};

// The labels and the losses may be null, and so may the weights.
ENTRY(THREADS, BLOCKS)
softmax(const Element* __restrict__ x, const int* labels, const real* weights,
        Element* __restrict__ y, real* losses, Sizes sizes, int64 ignored) {
  const Pixel pixel(sizes);
  Share scores(x, pixel);
  real peak = __uint_as_float(0xff800000), sum = 0;  // minus infinity
  pixel.each_class([&](int, int64 at, int slot) { peak = fmax(peak, scores(at, slot)); });
  peak = pixel.joined(peak, [](real a, real b) { return fmax(a, b); });
  pixel.each_class([&](int, int64 at, int slot) {
    const real power = exp(scores(at, slot) - peak);
    if (slot >= 0) scores.held[slot] = power;
    sum += power;
  });
  const real inverse = 1 / (sum = pixel.sum(sum));
  pixel.each_class([&](int, int64 at, int slot) {
    y[at].set(0, (slot < 0 ? exp(x[at].get() - peak) : scores.held[slot]) * inverse);
  });
  if (!labels || pixel.member || !pixel.exists) return;
  const int label = labels[pixel.number];
  real loss = label == ignored ? 0 : __uint_as_float(0x7fffffff);  // NaN, if it is out of range
  if (label != ignored && label >= 0 && label < pixel.classes)
    loss = (peak - x[pixel.first + label * pixel.pitch].get() + log(sum)) *
           (weights ? weights[label] : 1);
  losses[pixel.number] = loss;
}

ENTRY(THREADS, BLOCKS)
softmax_gradient(const Element* __restrict__ y, const Element* __restrict__ gy,
                 Element* __restrict__ gx, Sizes sizes) {
  const Pixel pixel(sizes);
  const Share ys(y, pixel), gys(gy, pixel);
  real sum = 0;
  pixel.each_class([&](int, int64 at, int slot) { sum += ys(at, slot) * gys(at, slot); });
  sum = pixel.sum(sum);
  pixel.each_class(
      [&](int, int64 at, int slot) { gx[at].set(0, ys(at, slot) * (gys(at, slot) - sum)); });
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
  const Share ys(y, pixel);
  pixel.each_class([&](int k, int64 at, int slot) {
    gx[at].set(0, label == ignored ? 0 : (ys(at, slot) - (k == label)) * factor);
  });
}

ENTRY(THREADS, 1) counted(const int* labels, float* ones, int64 count, int64 ignored) {
  const int64 i = int64(BLOCK) * THREADS + THREAD;
  if (i < count) ones[i] = labels[i] != ignored;
}
