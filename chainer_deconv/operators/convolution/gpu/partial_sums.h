// The last step of a filter gradient: add up its parts, in a fixed order.

// Tiles are filled out with coarse pixels of zero, through which a NaN or an infinity would reach
// taps that never meet it. So a weight that is NaN is summed again, up to its own first NaN.
INLINE real redo_weight(GLOBAL const item* coarse, GLOBAL const item* fine, const Sizes sizes,
                        int64 weight) {
  const int channel = weight / TAPS / FINE_CHANNELS;
  coarse += channel * sizes.coarse.channel_step;
  fine += (channel / COARSE_CHANNELS * FINE_CHANNELS + weight / TAPS % FINE_CHANNELS) *
          sizes.fine.channel_step;
  const number length = sizes.coarse.size[LAST];
  real sum = 0;
#pragma unroll 1
  for (number row = 0; row < sizes.coarse.size[0] * (sizes.coarse.channel_step / length) && sum == sum; ++row) {
    unsigned taps = weight % TAPS;
    const number shift = (number)next_digit(&taps, ksize(LAST)) * dilate(LAST) - sizes.pad[LAST];
    number rest = row, from = 0, to = 0;
    bool exists = true;
    INSIDE_OUT(axis)
      if (axis < LAST) {
        const number at = rest % sizes.coarse.size[axis];
        const number pixel = at * stride(axis) +
                             (number)next_digit(&taps, ksize(axis)) * dilate(axis) - sizes.pad[axis];
        exists &= is_within(pixel, sizes.fine.size[axis]);
        from += at * sizes.coarse.step[axis], to += (exists ? pixel : 0) * sizes.fine.step[axis];
        rest /= sizes.coarse.size[axis];
      }
    real part = 0;
#pragma unroll 4
    for (number at = 0; at < length; ++at) {
      const number pixel = at * stride(LAST) + shift;
      const bool is_inside = exists && is_within(pixel, sizes.fine.size[LAST]);
      part += widen(coarse[from + at]) * (is_inside ? widen(fine[to + pixel]) : 0);
    }
    sum += part;
  }
  return sum;
}

KERNEL_NAMED(add_parts, BLOCK_THREADS, 1) {
  SHARED real sums[BLOCK_THREADS];
  // With many parts, each weight is shared by one thread in every 32.
  const int width = sizes.parts < 32 ? BLOCK_THREADS : 32, sharers = BLOCK_THREADS / width;
  const int64 weight = (int64)BLOCK * width + THREAD % width;
  real sum = 0;
  if (weight < WEIGHTS) {
#pragma unroll 4
    for (number part = THREAD / width; part < sizes.parts; part += sharers)
      sum += workspace[part * WEIGHTS + weight];
  }
  sums[THREAD] = sum;
  SYNCHRONISE();
  if (THREAD < width && weight < WEIGHTS) {
    for (int next = 1; next < sharers; ++next) sum += sums[next * width + THREAD];
    out[weight] = narrow(sum == sum ? sum : redo_weight(first, second, sizes, weight));
  }
}
