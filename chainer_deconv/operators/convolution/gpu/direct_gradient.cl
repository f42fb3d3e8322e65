// The filter gradient without tensor cores, for few channels in a group.
// A block sums ROWS rows of one filter's taps over one part of the pixels.

enum { ALL_ROWS = TAPS / ROW_TAPS, ROW_SETS = ceil_div(ALL_ROWS, ROWS), SUMS = ROWS * ROW_TAPS };

LOADER(load_run, 0, TARGET_WIDTH, RUN)

KERNEL_NAMED(sum_part, THREADS, 1) {
  SHARED real totals[SUMS][THREADS + 1];
  unsigned digits = BLOCK;
  const int first_row = next_digit(&digits, ROW_SETS) * ROWS,
            fine_channel = next_digit(&digits, FINE_CHANNELS);
  const int coarse_channel = next_digit(&digits, COARSE_CHANNELS),
            group = next_digit(&digits, GROUPS), part = digits;
  first += (group * COARSE_CHANNELS + coarse_channel) * sizes.coarse.channel_step;
  second += (group * FINE_CHANNELS + fine_channel) * sizes.fine.channel_step;

  real sums[ROWS][ROW_TAPS] = {{0}};
  const number stop = (int64)sizes.count * (part + 1) / sizes.parts;
  for (number flat = (int64)sizes.count * part / sizes.parts + THREAD; flat < stop;
       flat += THREADS) {
    number at[AXES];
    at[0] = flat;
    INSIDE_OUT(axis)
      if (axis > 0) at[axis] = next_piece(at, sizes.pieces[axis]);
    number offset = 0;
    UNROLLED(axis, LAST) offset += at[axis] * sizes.coarse.step[axis];
    real factors[RUN];
    load_run(first + offset, at[LAST] * RUN, sizes.coarse.size[LAST], true, factors);
    UNROLLED(row, ROWS) {
      unsigned taps = first_row + row;
      bool exists = taps < ALL_ROWS;
      offset = 0;
      INSIDE_OUT(axis)
        if (axis < LAST) {
          const number pixel = at[axis] * stride(axis) +
                               next_digit(&taps, ksize(axis)) * dilate(axis) - sizes.pad[axis];
          exists &= is_within(pixel, sizes.fine.size[axis]);
          offset += (exists ? pixel : 0) * sizes.fine.step[axis];
        }
      real pixels[WINDOW];
      load_window(second + offset, at[LAST] * RUN * ROW_STRIDE, sizes.fine.size[LAST], exists,
                  pixels);
      UNROLLED(tap, ROW_TAPS)
        UNROLLED(i, RUN) sums[row][tap] += factors[i] * pixels[i * ROW_STRIDE + tap * dilate(LAST)];
    }
  }

  UNROLLED(i, SUMS) totals[i][THREAD] = sums[i / ROW_TAPS][i % ROW_TAPS];
  SYNCHRONISE();
  const int tap = first_row * ROW_TAPS + THREAD;
  if (THREAD >= SUMS || tap >= TAPS) return;
  real total = 0;
  for (int thread = 0; thread < THREADS; ++thread) total += totals[THREAD][thread];
  workspace[part * WEIGHTS + filter_at(group, coarse_channel, fine_channel) + tap] = total;
}
