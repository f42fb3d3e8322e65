// The filter gradient. A row is a fine channel and a tap; a column is a coarse channel; a block
// sums one part of the coarse pixels. A thread loads one pixel of a slab, for several rows and
// columns.

enum {
  ALL_ROWS = FINE_CHANNELS * TAPS,
  LINES = THREADS / DEPTH,  // rows or columns that are loaded at a time
  ROW_ROUNDS = ROWS / LINES,
  COLUMN_ROUNDS = ceil_div(COLUMNS, LINES)
};

KERNEL_NAMED(sum_part, THREADS, 1) {
  SLABS(left, right);
  unsigned digits = BLOCK;
  const int first_row = next_digit(&digits, ceil_div(ALL_ROWS, ROWS)) * ROWS;
  const int first_column = next_digit(&digits, ceil_div(COARSE_CHANNELS, COLUMNS)) * COLUMNS;
  const int group = next_digit(&digits, GROUPS), part = digits;
  const int depth = THREAD % DEPTH, line = THREAD / DEPTH;
  first += (group * COARSE_CHANNELS + first_column) * sizes.coarse.channel_step;
  second += group * FINE_CHANNELS * sizes.fine.channel_step;

  const number start = (int64)sizes.count * part / sizes.parts;
  const number stop = (int64)sizes.count * (part + 1) / sizes.parts;
  real sums[OWN_ROWS][OWN_COLUMNS] = {{0}};
#pragma unroll 1
  for (number slab = start; slab < stop + DEPTH; slab += DEPTH) {
    number flat = slab + depth, origin[AXES], coarse = 0;
    const bool has_pixel = flat < stop;
    INSIDE_OUT(axis) {
      const number pixel = next_piece(&flat, sizes.pieces[axis]);
      coarse += pixel * sizes.coarse.step[axis];
      origin[axis] = pixel * stride(axis) - sizes.pad[axis];
    }
    item pixels[ROW_ROUNDS], factors[COLUMN_ROUNDS];
    UNROLLED(round, ROW_ROUNDS) {
      unsigned row = first_row + round * LINES + line;
      bool exists = has_pixel & (row < ALL_ROWS);
      number fine = 0;
      INSIDE_OUT(axis) {
        const number pixel = origin[axis] + (number)next_digit(&row, ksize(axis)) * dilate(axis);
        exists &= is_within(pixel, sizes.fine.size[axis]);
        fine += (exists ? pixel : 0) * sizes.fine.step[axis];
      }
      pixels[round] = exists ? second[fine + (number)row * sizes.fine.channel_step] : 0;
    }
    UNROLLED(round, COLUMN_ROUNDS) {
      const int column = round * LINES + line;
      const bool exists = has_pixel & (column < min(COLUMNS, COARSE_CHANNELS - first_column));
      factors[round] = exists ? first[coarse + column * sizes.coarse.channel_step] : 0;
    }

    if (slab > start) multiply(left, right, sums);
    SYNCHRONISE();
    UNROLLED(round, ROW_ROUNDS)
      left[depth * LEFT_PITCH + place_of_row(round * LINES + line)] = widen(pixels[round]);
    UNROLLED(round, COLUMN_ROUNDS)
      if (round * LINES + line < COLUMNS)
        right[depth * RIGHT_PITCH + round * LINES + line] = widen(factors[round]);
    SYNCHRONISE();
  }

  UNROLLED(j, OWN_COLUMNS)
    UNROLLED(i, OWN_ROWS) {
      const int row = first_row + own_row(i), column = first_column + own_column(j);
      if (row < ALL_ROWS && column < COARSE_CHANNELS)
        workspace[part * WEIGHTS + filter_at(group, column, 0) + row] = sums[i][j];
    }
}
