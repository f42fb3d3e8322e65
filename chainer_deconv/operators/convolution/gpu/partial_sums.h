// The last step of a filter gradient: add up its parts, in a fixed order.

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
    for (int other = 1; other < sharers; ++other) sum += sums[other * width + THREAD];
    out[weight] = narrow(sum);
  }
}
