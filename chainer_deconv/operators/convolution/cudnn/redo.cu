// Mends the result of cuDNN: see window.h.

KERNEL_NAMED(redo, BLOCK_THREADS, 1) {
  const number start = (number)BLOCK * (BLOCK_THREADS * SHARE) + THREAD;
  real total = 0;
  UNROLLED(i, SHARE)
    if (start + i * BLOCK_THREADS < sizes.count) total += widen(out[start + i * BLOCK_THREADS]);
  if (total == total) return;
#pragma unroll 1
  for (int i = 0; i < SHARE && start + i * BLOCK_THREADS < sizes.count; ++i)
    redo_if_nan(first, second, bias, out, sizes, slope, start + i * BLOCK_THREADS);
}
