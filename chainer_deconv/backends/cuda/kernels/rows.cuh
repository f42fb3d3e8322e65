// For the direct kernels, in which a thread owns RUN cells of the stride phases on the last axis.
// Only that axis is unrolled, which bounds the code whatever the kernel's size.

constexpr int ROW_TAPS = kernel(LAST), ROW_STRIDE = stride(LAST);

// Cells FIRST to FIRST + COUNT after `start`, or zeros outside the row. Both `start` and the row's
// size are multiples of WIDTH.
template <int FIRST, int WIDTH, int COUNT>
INLINE void load_cells(const item* row, number start, number size, bool exists,
                       real (&cells)[COUNT]) {
  UNROLLED(i, COUNT) {
    const int past = ((FIRST + i) % WIDTH + WIDTH) % WIDTH;
    const bool in_packet = i >= past && i - past + WIDTH <= COUNT;
    const number at = start + FIRST + i;
    if (!in_packet) {
      cells[i] = widen(exists && is_within(at, size) ? row[at] : item(0));
    } else if (past == 0) {
      Packet<WIDTH> packet = {};
      if (exists && is_within(at, size)) packet = *reinterpret_cast<const Packet<WIDTH>*>(row + at);
      UNROLLED(j, WIDTH) cells[i + j] = widen(packet.at[j]);
    }
  }
}

// The cell at which a thread's run starts, and what is left of `flat` after the spatial axes.
INLINE number locate_run(number flat, const Sizes& sizes, number (&at)[AXES]) {
  INSIDE_OUT(axis)
    if (axis > 0) at[axis] = sizes.pieces[axis].next_digit(flat);
  return flat;
}
