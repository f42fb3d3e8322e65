// The filter gradient without tensor cores, for few channels in a group.
// A block sums ROWS rows of one filter's taps over one part of the cells.

constexpr int ALL_ROWS = TAPS / ROW_TAPS, ROW_SETS = ceil_div(ALL_ROWS, ROWS),
              SUMS = ROWS * ROW_TAPS;

KERNEL_NAMED(sum_part, THREADS, 1) {
  const Layout &coarse = sizes.coarse, &fine = sizes.fine;
  unsigned digits = blockIdx.x;
  const int first_row = next_digit(digits, ROW_SETS) * ROWS,
            fine_channel = next_digit(digits, FINE_CHANNELS);
  const int coarse_channel = next_digit(digits, COARSE_CHANNELS),
            group = next_digit(digits, GROUPS), part = digits;
  first += (group * COARSE_CHANNELS + coarse_channel) * coarse.channel_step;
  second += (group * FINE_CHANNELS + fine_channel) * fine.channel_step;

  real sums[ROWS][ROW_TAPS] = {};
  const number stop = int64(sizes.count) * (part + 1) / sizes.parts;
  for (number flat = int64(sizes.count) * part / sizes.parts + threadIdx.x; flat < stop;
       flat += THREADS) {
    number at[AXES];
    at[0] = locate_run(flat, sizes, at);
    number offset = 0;
    UNROLLED(axis, LAST) offset += at[axis] * coarse.step[axis];
    real factors[RUN];
    load_cells<0, TARGET_WIDTH>(first + offset, at[LAST] * RUN, coarse.size[LAST], true, factors);
    UNROLLED(row, ROWS) {
      unsigned taps = first_row + row;
      bool exists = taps < ALL_ROWS;
      offset = 0;
      INSIDE_OUT(axis)
        if (axis < LAST) {
          const number cell = at[axis] * stride(axis) +
                              next_digit(taps, kernel(axis)) * dilate(axis) - sizes.pad[axis];
          exists &= is_within(cell, fine.size[axis]);
          offset += (exists ? cell : 0) * fine.step[axis];
        }
      real cells[WINDOW];
      load_cells<WINDOW_START, SOURCE_WIDTH>(second + offset, at[LAST] * RUN * ROW_STRIDE,
                                             fine.size[LAST], exists, cells);
      UNROLLED(tap, ROW_TAPS)
        UNROLLED(i, RUN) sums[row][tap] += factors[i] * cells[i * ROW_STRIDE + tap * dilate(LAST)];
    }
  }

  __shared__ real shared[SUMS][THREADS + 1];
  UNROLLED(i, SUMS) shared[i][threadIdx.x] = sums[i / ROW_TAPS][i % ROW_TAPS];
  __syncthreads();
  const int tap = first_row * ROW_TAPS + threadIdx.x;
  if (threadIdx.x >= SUMS || tap >= TAPS) return;
  real total = 0;
  for (int thread = 0; thread < THREADS; ++thread) total += shared[threadIdx.x][thread];
  static_cast<real*>(
      scratch)[part * WEIGHTS + filter_at(group, coarse_channel, fine_channel) + tap] = total;
}
