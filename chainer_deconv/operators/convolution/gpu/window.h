// Matrix products are filled out with weights of zero, through which a NaN or an infinity would
// leave its window. Split in TF32 parts, an infinity also turns into NaN. So a result that is NaN
// is computed again, from its own window alone. That ends at the window's first NaN.

INLINE void redo_if_nan(GLOBAL const item* source, GLOBAL const item* W, GLOBAL const item* bias,
                        GLOBAL const item* other, GLOBAL item* out, const Sizes sizes, real p,
                        number result) {
  if (widen(out[result]) == widen(out[result])) return;
  const int channel = result % TARGET.step[0] / TARGET.channel_step;
  const int group = channel / TARGET_CHANNELS, to = channel % TARGET_CHANNELS;
  source +=
      result / TARGET.step[0] * SOURCE.step[0] + group * SOURCE_CHANNELS * SOURCE.channel_step;
  real sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < TAPS && sum == sum; ++tap) {
    unsigned digits = tap;
    number offset = 0;
    bool exists = true;
    INSIDE_OUT(axis)
      if (axis > 0) {
        const number at = result / TARGET.step[axis] % TARGET.size[axis];
        const number reach =
            (number)next_digit(&digits, ksize(axis)) * dilate(axis) - sizes.pad[axis];
        const number pixel = UPWARD ? (at - reach) / stride(axis) : at * stride(axis) + reach;
        exists &=
            is_within(pixel, SOURCE.size[axis]) && (!UPWARD || pixel * stride(axis) == at - reach);
        offset += (exists ? pixel : 0) * SOURCE.step[axis];
      }
    real part = 0;
#pragma unroll 1
    for (int from = 0; exists && from < SOURCE_CHANNELS && part == part; ++from)
      part += widen(source[offset + from * SOURCE.channel_step]) *
              widen(W[filter_at(group, UPWARD ? from : to, UPWARD ? to : from) + tap]);
    sum += part;
  }
  out[result] = finish(sum + (bias ? widen(bias[channel]) : 0), OTHER(result), p);
}
