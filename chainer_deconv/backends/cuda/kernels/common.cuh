// What every kernel here starts from.
//
// Axis 0 is the batch, with a kernel of 1, and AXES counts it. Channels, kernels, strides and tiles
// are compile-time constants; sizes are not, so that inputs of any length share a kernel.

#if WIDE
typedef int64 number;
#else
typedef int number;
#endif

constexpr int LAST = AXES - 1;

#define INLINE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define INSIDE_OUT(axis) _Pragma("unroll") for (int axis = LAST; axis >= 0; --axis)

// A function, since unrolled loops then fold its values into the code.
#define TABLE(name, ...)                    \
  INLINE constexpr int name(int i) {        \
    constexpr int values[] = {__VA_ARGS__}; \
    return values[i];                       \
  }

TABLE(kernel, KERNEL)
TABLE(stride, STRIDE)
TABLE(dilate, DILATE)

INLINE constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

// The product of a table's entries from one axis on.
template <int (*entry)(int)>
INLINE constexpr int product_from(int first) {
  int product = 1;
  UNROLLED(axis, AXES) product *= axis >= first ? entry(axis) : 1;
  return product;
}

// Takes the innermost digit off a flat number.
INLINE int next_digit(unsigned& flat, unsigned base) {
  const int digit = flat % base;
  flat /= base;
  return digit;
}

struct Layout {
  number size[AXES], step[AXES], channel_step;
};

// Dividing by a run-time number takes dozens of instructions, and multiplying takes two.
struct Divisor {
  number value, magic, shift;

  INLINE number next_digit(number& flat) const {
    const number rest =
        WIDE ? flat / value : number((unsigned long long)unsigned(flat) * unsigned(magic) >> shift);
    const number digit = flat - rest * value;
    flat = rest;
    return digit;
  }
};

// As launches.py packs it.
struct Sizes {
  Layout coarse, fine;
  number pad[AXES];
  Divisor pieces[AXES];  // into which the kernel cuts each axis
  number count, parts;   // of its pieces of work, and of the partial sums of a filter gradient
};

// All kernels take the same arguments: the two operands, the bias or null, the result, scratch,
// the sizes and the slope.
#define KERNEL_NAMED(name, threads, blocks)                                                   \
  extern "C" __global__ void __launch_bounds__(threads, blocks)                               \
      name(const item* __restrict__ first, const item* __restrict__ second,                   \
           const item* __restrict__ bias, item* __restrict__ out, void* __restrict__ scratch, \
           const Sizes sizes, const real slope)

INLINE bool is_within(number index, number size) {
  return WIDE ? (unsigned long long)index < (unsigned long long)size
              : unsigned(index) < unsigned(size);
}

[[maybe_unused]] constexpr int64 WEIGHTS = int64(GROUPS) * COARSE_CHANNELS * FINE_CHANNELS * TAPS;

INLINE int64 filter_at(int group, int coarse_channel, int fine_channel) {
  return ((int64(group) * COARSE_CHANNELS + coarse_channel) * FINE_CHANNELS + fine_channel) * TAPS;
}
