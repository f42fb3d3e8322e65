// The last step of a filter gradient: add up its parts, in a fixed order.

KERNEL_NAMED(add_parts, 256, 1) {
  __shared__ real sums[8][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  // With few parts, each warp takes weights of its own.
  const int sharers = sizes.parts < 32 ? 1 : 8;
  const int64 weight =
      sharers == 1 ? int64(blockIdx.x) * 256 + threadIdx.x : int64(blockIdx.x) * 32 + lane;
  real sum = 0;
  if (weight < WEIGHTS) {
#pragma unroll 4
    for (number part = warp % sharers; part < sizes.parts; part += sharers)
      sum += static_cast<const real*>(scratch)[part * WEIGHTS + weight];
  }
  if (sharers > 1) {
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp > 0) return;
    UNROLLED(other, 7) sum += sums[other + 1][lane];
  }
  if (weight < WEIGHTS) out[weight] = narrow(sum);
}
