// Deconvolution (UPWARD) or convolution without tensor cores, for few channels in a group.
// A thread keeps a run of results, for CHUNK channels, in registers, and writes each once.

enum {
  CHUNKS = ceil_div(TARGET_CHANNELS, CHUNK),
  RESULTS = UPWARD ? RUN * ROW_STRIDE : RUN,
  ADVANCE = UPWARD ? RUN : RUN * ROW_STRIDE,
  ROWS_UNROLLED = ROWS * ROW_TAPS * RUN * CHUNK <= 256 ? ROWS : 1
};

TABLE(tries, TRIES)  // the taps that a pixel can meet

// Without dilation, a fine pixel meets only every stride-th tap.
INLINE bool skips_taps(int axis) { return UPWARD && dilate(axis) == 1; }

LOADER(load_weights, 0, FILTER_WIDTH, ROW_TAPS)
PACKET(Results, TARGET_WIDTH)

KERNEL_NAMED(correlate, THREADS, 1) {
  number flat = (number)BLOCK * THREADS + THREAD;
  if (flat >= sizes.count) return;
  number at[AXES];
  INSIDE_OUT(axis)
    if (axis > 0) at[axis] = next_piece(&flat, sizes.pieces[axis]);
  const number sample = flat / (GROUPS * CHUNKS);
  const int group = flat % (GROUPS * CHUNKS) / CHUNKS, channel = flat % CHUNKS * CHUNK;

  real sums[CHUNK][RESULTS] = {{0}};
  GLOBAL const item* plane =
      first + sample * SOURCE.step[0] + group * SOURCE_CHANNELS * SOURCE.channel_step;
#pragma unroll 1
  for (int from = 0; from < SOURCE_CHANNELS; ++from, plane += SOURCE.channel_step) {
#pragma unroll ROWS_UNROLLED
    for (int row = 0; row < ROWS; ++row) {
      unsigned digits = row;
      int first_tap = 0, tap_step = ROW_TAPS;
      number offset = 0;
      bool exists = true;
      INSIDE_OUT(axis)
        if (axis > 0 && axis < LAST) {
          int tap = next_digit(&digits, tries(axis));
          number pixel = at[axis] * stride(axis) + tap * dilate(axis) - sizes.pad[axis];
          if (UPWARD) {
            if (skips_taps(axis))
              tap = tap * stride(axis) + (at[axis] + sizes.pad[axis]) % stride(axis);
            const number spread = at[axis] + sizes.pad[axis] - tap * dilate(axis);
            exists &= tap < ksize(axis) && (skips_taps(axis) || spread % stride(axis) == 0);
            pixel = spread / stride(axis);
          }
          exists &= is_within(pixel, SOURCE.size[axis]);
          offset += (exists ? pixel : 0) * SOURCE.step[axis];
          first_tap += tap * tap_step, tap_step *= ksize(axis);
        }
      real pixels[WINDOW];
      load_window(plane + offset, at[LAST] * ADVANCE, SOURCE.size[LAST], exists, pixels);
      UNROLLED(c, CHUNK) {
        const int to = min(channel + c, (int)TARGET_CHANNELS - 1);
        GLOBAL const item* const filter = second +
                                          filter_at(group, UPWARD ? from : to, UPWARD ? to : from) +
                                          (exists ? first_tap : 0);
        real weights[ROW_TAPS];
        load_weights(filter, 0, ROW_TAPS, true, weights);
        UNROLLED(tap, ROW_TAPS)
          UNROLLED(i, RESULTS) {
            const int reach = tap * dilate(LAST) - ROW_PAD;
            if (!UPWARD) sums[c][i] += weights[tap] * pixels[i * ROW_STRIDE + reach - WINDOW_START];
            else if ((i - reach) % ROW_STRIDE == 0)
              sums[c][i] += weights[tap] * pixels[(i - reach) / ROW_STRIDE - WINDOW_START];
          }
      }
    }
  }

  const number start = at[LAST] * RESULTS;
  number to =
      sample * TARGET.step[0] + (group * TARGET_CHANNELS + channel) * TARGET.channel_step + start;
  INSIDE_OUT(axis)
    if (axis > 0 && axis < LAST) to += at[axis] * TARGET.step[axis];
  UNROLLED(c, CHUNK)
    if (channel + c < TARGET_CHANNELS) {
      const real offset = bias ? widen(bias[group * TARGET_CHANNELS + channel + c]) : 0;
      UNROLLED(i, RESULTS / TARGET_WIDTH)
        if (start + i * TARGET_WIDTH < TARGET.size[LAST]) {
          const number place = to + c * TARGET.channel_step + i * TARGET_WIDTH;
          Results packet = {{0}};
          if (HAS_OTHER) packet = *(GLOBAL const Results*)(other + place);
          UNROLLED(j, TARGET_WIDTH)
            packet.at[j] = finish(sums[c][i * TARGET_WIDTH + j] + offset, packet.at[j], p);
          *(GLOBAL Results*)(out + place) = packet;
        }
    }
}
