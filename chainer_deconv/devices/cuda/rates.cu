// Nothing but products, in independent chains. rates.py times them.

constexpr int CHAINS = 8;

ENTRY(THREADS, 1) plain(float* out, float factor) {
  float sums[CHAINS];
#pragma unroll
  for (int i = 0; i < CHAINS; ++i) sums[i] = THREAD + i;
#pragma unroll 16
  for (int step = 0; step < STEPS * 32; ++step)
#pragma unroll
    for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
#pragma unroll
  for (int i = 1; i < CHAINS; ++i) sums[0] += sums[i];
  out[THREAD] = sums[0];
}

// An instruction has 32 products for each thread.
ENTRY(THREADS, 1) tensor(float* out, float factor) {
  float sums[CHAINS][4];
  const unsigned word = __float_as_uint(factor);
#pragma unroll
  for (int i = 0; i < 4 * CHAINS; ++i) sums[i / 4][i % 4] = THREAD + i;
#pragma unroll 2
  for (int step = 0; step < STEPS; ++step)
#pragma unroll
    for (float (&own)[4] : sums)
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
          "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
          : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
          : "r"(word));
  float total = 0;
#pragma unroll
  for (int i = 0; i < 4 * CHAINS; ++i) total += sums[i / 4][i % 4];
  out[THREAD] = total;
}
