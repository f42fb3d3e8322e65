// Deconvolution (UPWARD) or convolution. A row is a pixel; a column is a target channel and, going
// upward, a stride phase; the sum runs over the taps of a phase, and within a tap over the source
// channels.
//
// An upward axis with one phase and a stride above 1 acts as if zeros stood between its source
// pixels.

TABLE(phases, PHASES)

INLINE int phase_taps(int axis) { return ceil_div(ksize(axis), phases(axis)); }

enum {
  TILES = ceil_div(TARGET_CHANNELS * ALL_PHASES, COLUMNS),
  CHUNKS = ceil_div(SOURCE_CHANNELS, DEPTH),  // for one tap
  SLAB = DEPTH * COLUMNS,
  // A thread loads some channels of one row, or all of several rows.
  TEAM = ROWS < THREADS ? ROWS : THREADS,
  ROUNDS = ROWS / TEAM,
  SHARES = DEPTH * TEAM / THREADS
};

// Lays W out as [group][tile][tap][chunk][depth][column], with zeros for what is lacking.
KERNEL_NAMED(arrange, BLOCK_THREADS, 1) {
  const unsigned flat = BLOCK * BLOCK_THREADS + THREAD;
  unsigned digits = flat, column = next_digit(&digits, COLUMNS);
  const int source = next_digit(&digits, CHUNKS * DEPTH);
  unsigned phase_tap = next_digit(&digits, PHASE_TAPS);
  column += next_digit(&digits, TILES) * COLUMNS;
  if (digits >= GROUPS) return;
  bool exists = source < SOURCE_CHANNELS && column < TARGET_CHANNELS * ALL_PHASES;
  int tap = 0, tap_step = 1;
  INSIDE_OUT(axis) {
    const int own =
        next_digit(&phase_tap, phase_taps(axis)) * phases(axis) + next_digit(&column, phases(axis));
    exists &= own < ksize(axis);
    tap += own * tap_step, tap_step *= ksize(axis);
  }
  const int64 filter = filter_at(digits, UPWARD ? source : column, UPWARD ? column : source);
  arranged[flat] = exists ? widen(second[filter + tap]) : 0;
}

// Where the sum of a row and a column goes in the result, or -1. The column becomes its channel.
INLINE number place_of_sum(const Sizes sizes, number row, int group, unsigned* column) {
  bool exists = (row < sizes.count) & (*column < TARGET_CHANNELS * ALL_PHASES);
  number offset = 0;
  INSIDE_OUT(axis) {
    const number pixel = next_piece(&row, sizes.pieces[axis]) * phases(axis) -
                         sizes.pad[axis] % phases(axis) + next_digit(column, phases(axis));
    exists &= phases(axis) == 1 || is_within(pixel, TARGET.size[axis]);
    offset += pixel * TARGET.step[axis];
  }
  *column += group * TARGET_CHANNELS;
  return exists ? offset + (int)*column * TARGET.channel_step : -1;
}

KERNEL_NAMED(correlate, THREADS, 1) {
  SLABS(left, right);
  unsigned digits = BLOCK;
  const int tile = next_digit(&digits, TILES), group = next_digit(&digits, GROUPS);
  const number first_row = (number)digits * ROWS;
  GLOBAL const real* weights = arranged + (group * TILES + tile) * (PHASE_TAPS * CHUNKS * SLAB);
  const int first_share = THREAD / TEAM * SHARES;
  GLOBAL const item* const share =
      first + (group * SOURCE_CHANNELS + first_share) * SOURCE.channel_step;

  number origins[ROUNDS][AXES];
  UNROLLED(round, ROUNDS) {
    // Rows past the end wrap around, and are not stored.
    number flat = first_row + round * TEAM + THREAD % TEAM;
    INSIDE_OUT(axis) {
      const number pixel = next_piece(&flat, sizes.pieces[axis]);
      origins[round][axis] =
          UPWARD ? pixel + sizes.pad[axis] / phases(axis) : pixel * stride(axis) - sizes.pad[axis];
    }
  }

  real sums[OWN_ROWS][OWN_COLUMNS] = {{0}};
#pragma unroll 1
  for (int slab = 0; slab <= PHASE_TAPS * CHUNKS; ++slab, weights += SLAB) {
    const bool has_next = slab < PHASE_TAPS * CHUNKS;
    const int channel = slab % CHUNKS * DEPTH;
    item pixels[ROUNDS][SHARES];
    real factors[ceil_div(SLAB, THREADS)];
    UNROLLED(round, ROUNDS) {
      unsigned phase_tap = slab / CHUNKS;
      bool exists = has_next;
      number offset = channel * SOURCE.channel_step;
      INSIDE_OUT(axis) {
        const number reach = (number)next_digit(&phase_tap, phase_taps(axis)) * dilate(axis);
        const number at = origins[round][axis] + (UPWARD ? -reach : reach);
        const int spread = UPWARD ? stride(axis) / phases(axis) : 1;
        exists &= at % spread == 0 && is_within(at / spread, SOURCE.size[axis]);
        offset += (exists ? at / spread : 0) * SOURCE.step[axis];
      }
      UNROLLED(i, SHARES) {
        const bool has_channel =
            SOURCE_CHANNELS % DEPTH == 0 || channel + first_share + i < SOURCE_CHANNELS;
        pixels[round][i] = exists & has_channel ? share[offset + i * SOURCE.channel_step] : 0;
      }
    }
    UNROLLED(i, ceil_div(SLAB, THREADS))
      factors[i] = has_next && i * THREADS + THREAD < SLAB ? weights[i * THREADS + THREAD] : 0;

    if (slab > 0) multiply(left, right, sums);
    SYNCHRONISE();
    UNROLLED(round, ROUNDS)
      UNROLLED(i, SHARES)
        left[(first_share + i) * LEFT_PITCH + place_of_row(round * TEAM + THREAD % TEAM)] =
            widen(pixels[round][i]);
    UNROLLED(i, ceil_div(SLAB, THREADS)) {
      const int place = i * THREADS + THREAD;
      if (place < SLAB) right[place / COLUMNS * RIGHT_PITCH + place % COLUMNS] = factors[i];
    }
    SYNCHRONISE();
  }

  real total = 0;
  UNROLLED(i, OWN_ROWS)
    UNROLLED(j, OWN_COLUMNS) {
      unsigned column = tile * COLUMNS + own_column(j);
      const number place = place_of_sum(sizes, first_row + own_row(i), group, &column);
      if (place >= 0)
        out[place] = finish(sums[i][j] + (bias ? widen(bias[column]) : 0), OTHER(place), p);
      total += sums[i][j];
    }
  if (PHASE_TAPS * ALL_PHASES == TAPS || total == total) return;
#pragma unroll 1
  for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; ++i) {
    unsigned column = tile * COLUMNS + own_column(i % OWN_COLUMNS);
    const number place = place_of_sum(sizes, first_row + own_row(i / OWN_COLUMNS), group, &column);
    if (place >= 0) redo_if_nan(first, second, bias, other, out, sizes, p, place);
  }
}
