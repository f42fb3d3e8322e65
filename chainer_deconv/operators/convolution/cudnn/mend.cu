// Some of cuDNN's engines for a filter gradient fill out their tiles with zeros, as ours do.

KERNEL_NAMED(mend, BLOCK_THREADS, 1) {
  const int64 weight = int64(BLOCK) * BLOCK_THREADS + THREAD;
  if (weight < WEIGHTS && widen(out[weight]) != widen(out[weight]))
    out[weight] = narrow(redo_weight(first, second, sizes, weight));
}
