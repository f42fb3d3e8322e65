// One pass over the result of cuDNN, in place: the bias, the formula and, if MENDS, window.h.
// sizes.count counts packets of WIDTH results, which lie within one channel.

struct alignas(WIDTH* ITEM_BYTES) Packet {
  item at[WIDTH];
};

KERNEL_NAMED(epilogue, BLOCK_THREADS, 1) {
  Packet* const packets = reinterpret_cast<Packet*>(out);
  // Last block first: the end of the array was written last, and may still be in the cache.
  const number start = number(gridDim.x - 1 - BLOCK) * (BLOCK_THREADS * IN_FLIGHT) + THREAD;
  Packet held[IN_FLIGHT];
  UNROLLED(step, IN_FLIGHT)
    if (start + step * BLOCK_THREADS < sizes.count)
      held[step] = packets[start + step * BLOCK_THREADS];
  real total = 0;
  UNROLLED(step, IN_FLIGHT) {
    const number index = start + step * BLOCK_THREADS;
    if (index >= sizes.count) break;
    number row = index;
    next_piece(&row, sizes.pieces[0]);
    const real offset = bias ? widen(bias[row % (GROUPS * TARGET_CHANNELS)]) : 0;
    UNROLLED(i, WIDTH) {
      const real sum = widen(held[step].at[i]) + offset;
      held[step].at[i] = finish(sum, OTHER(index * WIDTH + i), p), total += sum;
    }
    if (bias || HAS_FORMULA) packets[index] = held[step];
  }
  if (!MENDS || total == total) return;
#pragma unroll 1
  for (int i = 0; i < IN_FLIGHT * WIDTH; ++i)
    if (const number index = start + i / WIDTH * BLOCK_THREADS; index < sizes.count)
      redo_if_nan(first, second, bias, other, out, sizes, p, index * WIDTH + i % WIDTH);
}
