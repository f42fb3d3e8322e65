// The filter gradient as an implicit matrix product on tensor cores.
//
// A row of the product is a fine channel and a tap; a column is a coarse channel; the sum runs over
// the coarse pixels, one box to a chunk. A word of float16 pairs two samples. A block sums one part
// of the boxes. On the first APART axes, each tap has blocks of its own, so the window needs no
// halo.

TABLE(box, BOX)
TABLE(window_extent, WINDOW_EXTENTS)  // the fine pixels under a box, widened to whole packets
TABLE(window_step, WINDOW_STEPS)

INLINE constexpr int pixels_after(int axis) { return product_from<box>(axis + 1); }
INLINE constexpr int advance(int axis) { return axis == 0 ? PAIR : 1; }

constexpr int TILE_TAPS = product_from<ksize>(APART);
constexpr int WINDOW_WORDS = (TILE_CHANNELS * PLANE_PITCH + 3) / 4 * 4,
              STAGE_WORDS = COLUMN_WORDS + WINDOW_WORDS;

struct Window {
  static constexpr int WIDTH = WINDOW_PACKET, PACKETS = WINDOW_PACKETS, TEAM = WINDOW_TEAM,
                       PLANES = TILE_CHANNELS, PITCH = PLANE_PITCH, CHANNELS = FINE_CHANNELS;
  static constexpr bool OF_SAMPLES = true, IS_LEFT = true;
  static INLINE constexpr int extent(int axis) { return window_extent(axis); }
  static INLINE constexpr int step(int axis) {
    return axis < APART ? advance(axis) * stride(axis) : 1;
  }
  static INLINE int place(int axis, int i) { return i * window_step(axis); }
};

struct Columns {
  static constexpr int WIDTH = PACKET, PACKETS = 8 * STEPS / PACKET, TEAM = COLUMN_TEAM,
                       PLANES = COLUMNS, PITCH = 4, CHANNELS = COARSE_CHANNELS;
  static constexpr bool OF_SAMPLES = true, IS_LEFT = false;
  static INLINE constexpr int extent(int axis) { return box(axis); }
  static INLINE constexpr int step(int axis) { return advance(axis); }
  static INLINE int place(int axis, int i) {
    return i * pixels_after(axis) / 4 * VEC4_PITCH + i * pixels_after(axis) % 4;
  }
};

KERNEL_NAMED(sum_part, THREADS, BLOCKS) {
  unsigned digits = blockIdx.x;
  const int tap_set = next_digit(&digits, TAPS / TILE_TAPS);
  const int fine_channel =
      next_digit(&digits, ceil_div(FINE_CHANNELS, TILE_CHANNELS)) * TILE_CHANNELS;
  const int coarse_channel = next_digit(&digits, ceil_div(COARSE_CHANNELS, COLUMNS)) * COLUMNS;
  const int group = next_digit(&digits, GROUPS), part = digits;
  const item* const factors =
      first + (group * COARSE_CHANNELS + coarse_channel) * sizes.coarse.channel_step;
  const item* const pixels =
      second + (group * FINE_CHANNELS + fine_channel) * sizes.fine.channel_step;

  Stager<Window> window;
  Stager<Columns> columns;
  const int lead = -sizes.pad[LAST] & (WINDOW_PACKET - 1);
  const auto fetch = [&](number flat, word* stage) {
    number coarse[AXES], fine[AXES];
    unsigned taps = tap_set;
    INSIDE_OUT(axis) {
      coarse[axis] = next_piece(&flat, sizes.pieces[axis]) * box(axis) * advance(axis);
      fine[axis] = coarse[axis] * stride(axis) - sizes.pad[axis];
      if (axis < APART) fine[axis] += next_digit(&taps, ksize(axis)) * dilate(axis);
    }
    fine[LAST] -= lead;
    columns.locate(sizes.coarse, coarse);
    columns.fetch(factors, sizes.coarse, COARSE_CHANNELS - coarse_channel, stage);
    window.locate(sizes.fine, fine);
    window.fetch(pixels, sizes.fine, FINE_CHANNELS - fine_channel, stage + COLUMN_WORDS);
  };
  Tile tile(
      [&](unsigned row) {
        int offset = lead;
        INSIDE_OUT(axis)
          if (axis >= APART)
            offset += next_digit(&row, ksize(axis)) * dilate(axis) * window_step(axis);
        return offset + int(row % TILE_CHANNELS) * PLANE_PITCH;
      },
      stride(LAST));
  sum_chunks<STAGE_WORDS>(
      tile, int64(sizes.count) * part / sizes.parts, int64(sizes.count) * (part + 1) / sizes.parts,
      fetch,
      [&](int, word* stage) { columns.put(stage), window.put(stage + COLUMN_WORDS), publish(); });

  const int64 start = filter_at(group, coarse_channel, fine_channel) + tap_set * TILE_TAPS;
  const auto if_it_exists = [&](int row, int column, auto use) {
    const int channel = row / TILE_TAPS;
    if (channel < min(TILE_CHANNELS, FINE_CHANNELS - fine_channel) &&
        coarse_channel + column < COARSE_CHANNELS)
      use(filter_at(0, column, channel) + row % TILE_TAPS);
  };
  float total = 0;
  const auto write = [&](auto* sums, auto convert) {
    tile.each_sum([&](int row, int column, float sum) {
      if_it_exists(row, column, [&](int64 at) { sums[at] = convert(sum), total += sum; });
    });
  };
  if (sizes.parts > 1)
    return write(workspace + part * WEIGHTS + start, [](float sum) { return sum; });
  write(out + start, [](float sum) { return narrow(sum); });
  if (total == total) return;
#pragma unroll 1
  for (int i = 0; i < ROW_TILES * COLUMNS / 2; ++i)
    if_it_exists(Tile::row(i % ROW_TILES, i / ROW_TILES / 2 % 2), Tile::column(i / ROW_TILES),
                 [&](int64 at) {
                   if (item& weight = out[start + at]; widen(weight) != widen(weight))
                     weight = narrow(redo_weight(first, second, sizes, start + at));
                 });
}
