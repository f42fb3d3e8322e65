// Deconvolution (UPWARD) or convolution without tensor cores, for few channels in a group.
// A thread keeps a run of results, for CHUNK channels, in registers, and writes each once.

constexpr int SOURCE_CHANNELS = UPWARD ? COARSE_CHANNELS : FINE_CHANNELS;
constexpr int TARGET_CHANNELS = UPWARD ? FINE_CHANNELS : COARSE_CHANNELS;
constexpr int CHUNKS = ceil_div(TARGET_CHANNELS, CHUNK);
constexpr int RESULTS = UPWARD ? RUN * ROW_STRIDE : RUN, ADVANCE = UPWARD ? RUN : RUN * ROW_STRIDE;

// Without dilation, a fine cell meets only every stride-th tap.
INLINE constexpr bool skips_taps(int axis) { return UPWARD && dilate(axis) == 1; }

INLINE constexpr int tries(int axis) {
  return skips_taps(axis) ? ceil_div(kernel(axis), stride(axis)) : kernel(axis);
}

constexpr int ROWS = product_from<tries>(0) / tries(LAST),
              ROWS_UNROLLED = ROWS * ROW_TAPS * RUN * CHUNK <= 256 ? ROWS : 1;

KERNEL_NAMED(correlate, THREADS, 1) {
  const Layout &source = UPWARD ? sizes.coarse : sizes.fine,
               &target = UPWARD ? sizes.fine : sizes.coarse;
  const number flat = number(blockIdx.x) * THREADS + threadIdx.x;
  if (flat >= sizes.count) return;
  number at[AXES];
  const number rest = locate_run(flat, sizes, at), sample = rest / (GROUPS * CHUNKS);
  const int group = rest % (GROUPS * CHUNKS) / CHUNKS, channel = rest % CHUNKS * CHUNK;

  real sums[CHUNK][RESULTS] = {};
  const item* plane =
      first + sample * source.step[0] + group * SOURCE_CHANNELS * source.channel_step;
#pragma unroll 1
  for (int from = 0; from < SOURCE_CHANNELS; ++from, plane += source.channel_step) {
#pragma unroll ROWS_UNROLLED
    for (int row = 0; row < ROWS; ++row) {
      unsigned digits = row;
      int first_tap = 0, tap_step = ROW_TAPS;
      number offset = 0;
      bool exists = true;
      INSIDE_OUT(axis)
        if (axis > 0 && axis < LAST) {
          int tap = next_digit(digits, tries(axis));
          number cell = at[axis] * stride(axis) + tap * dilate(axis) - sizes.pad[axis];
          if (UPWARD) {
            if (skips_taps(axis))
              tap = tap * stride(axis) + (at[axis] + sizes.pad[axis]) % stride(axis);
            const number spread = at[axis] + sizes.pad[axis] - tap * dilate(axis);
            exists &= tap < kernel(axis) && (skips_taps(axis) || spread % stride(axis) == 0);
            cell = spread / stride(axis);
          }
          exists &= is_within(cell, source.size[axis]);
          offset += (exists ? cell : 0) * source.step[axis];
          first_tap += tap * tap_step, tap_step *= kernel(axis);
        }
      real cells[WINDOW];
      load_cells<WINDOW_START, SOURCE_WIDTH>(plane + offset, at[LAST] * ADVANCE, source.size[LAST],
                                             exists, cells);
      UNROLLED(c, CHUNK) {
        const int to = min(channel + c, TARGET_CHANNELS - 1);
        const item* const filter = second +
                                   filter_at(group, UPWARD ? from : to, UPWARD ? to : from) +
                                   (exists ? first_tap : 0);
        real weights[ROW_TAPS];
        load_cells<0, FILTER_WIDTH>(filter, 0, ROW_TAPS, true, weights);
        UNROLLED(tap, ROW_TAPS)
          UNROLLED(i, RESULTS) {
            const int reach = tap * dilate(LAST) - ROW_PAD;
            if (!UPWARD) sums[c][i] += weights[tap] * cells[i * ROW_STRIDE + reach - WINDOW_START];
            else if ((i - reach) % ROW_STRIDE == 0)
              sums[c][i] += weights[tap] * cells[(i - reach) / ROW_STRIDE - WINDOW_START];
          }
      }
    }
  }

  const number start = at[LAST] * RESULTS;
  item* to = out + sample * target.step[0] +
             (group * TARGET_CHANNELS + channel) * target.channel_step + start;
  INSIDE_OUT(axis)
    if (axis > 0 && axis < LAST) to += at[axis] * target.step[axis];
  UNROLLED(c, CHUNK)
    if (channel + c < TARGET_CHANNELS) {
      const real offset = bias ? widen(bias[group * TARGET_CHANNELS + channel + c]) : 0;
      UNROLLED(i, RESULTS / TARGET_WIDTH)
        if (start + i * TARGET_WIDTH < target.size[LAST]) {
          Packet<TARGET_WIDTH> packet;
          UNROLLED(j, TARGET_WIDTH)
            packet.at[j] = finish(sums[c][i * TARGET_WIDTH + j] + offset, slope);
          reinterpret_cast<Packet<TARGET_WIDTH>*>(to + c * target.channel_step)[i] = packet;
        }
    }
}
