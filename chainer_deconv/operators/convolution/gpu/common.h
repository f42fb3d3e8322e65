// What every planned kernel starts from.
//
// Axis 0 is the batch, with a kernel of 1, and AXES counts it. Channels, kernels, strides and tiles
// are compile-time constants; sizes are not, so that inputs of any length share a kernel.

#if WIDE
typedef int64 number;
#else
typedef int number;
#endif

#define LAST (AXES - 1)
#define WEIGHTS ((int64)GROUPS * COARSE_CHANNELS * FINE_CHANNELS * TAPS)

// A filter gradient's source is fine, like a convolution's.
#if UPWARD
#define SOURCE sizes.coarse
#define TARGET sizes.fine
enum { SOURCE_CHANNELS = COARSE_CHANNELS, TARGET_CHANNELS = FINE_CHANNELS };
#else
#define SOURCE sizes.fine
#define TARGET sizes.coarse
enum { SOURCE_CHANNELS = FINE_CHANNELS, TARGET_CHANNELS = COARSE_CHANNELS };
#endif

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define INSIDE_OUT(axis) _Pragma("unroll") for (int axis = LAST; axis >= 0; --axis)
#define ceil_div(value, divisor) (((value) + (divisor) - 1) / (divisor))

// A function, since unrolled loops then fold its values into the code.
#define TABLE(name, entries)         \
  INLINE CONSTEXPR int name(int i) { \
    const int values[] = {entries};  \
    return values[i];                \
  }

TABLE(ksize, KERNEL)
TABLE(stride, STRIDE)
TABLE(dilate, DILATE)

// Takes the innermost digit off a flat number.
INLINE int next_digit(unsigned* flat, unsigned base) {
  const int digit = *flat % base;
  *flat /= base;
  return digit;
}

typedef struct {
  number size[AXES], step[AXES], channel_step;
} Layout;

typedef struct {
  number value, magic, shift;
} Divisor;

// The same for a base that is known only at run time, where dividing takes dozens of instructions.
INLINE number next_piece(number* flat, Divisor base) {
  const number rest = WIDE ? *flat / base.value
                           : (number)((uint64)(unsigned)*flat * (unsigned)base.magic >> base.shift);
  const number digit = *flat - rest * base.value;
  *flat = rest;
  return digit;
}

// As program.py packs it.
typedef struct {
  Layout coarse, fine;
  number pad[AXES];
  Divisor pieces[AXES];  // into which the kernel cuts each axis
  number count, parts;   // of its pieces of work, and of the partial sums of a filter gradient
} Sizes;

// All kernels take the same arguments. The bias and the epilogue's other array may be null.
// `arranged` is for W in a kernel's own order.
#define KERNEL_NAMED(name, threads, blocks)                                           \
  ENTRY(threads, blocks)                                                              \
  name(GLOBAL const item* __restrict__ first, GLOBAL const item* __restrict__ second, \
       GLOBAL const item* __restrict__ bias, GLOBAL const item* __restrict__ other,   \
       GLOBAL item* __restrict__ out, GLOBAL real* __restrict__ arranged,             \
       GLOBAL real* __restrict__ workspace, const Sizes sizes, const real p)

INLINE bool is_within(number index, number size) {
  return WIDE ? (uint64)index < (uint64)size : (unsigned)index < (unsigned)size;
}

INLINE int64 filter_at(int group, int coarse_channel, int fine_channel) {
  return (((int64)group * COARSE_CHANNELS + coarse_channel) * FINE_CHANNELS + fine_channel) * TAPS;
}
