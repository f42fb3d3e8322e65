// Deconvolution (UPWARD) or convolution as an implicit matrix product on tensor cores.
//
// On the stride phases, both are convolutions with a stride of 1. A row of the product is a pixel
// of a box; a column is a target channel; the sum runs over source channels and taps. The phases
// belong to the fine array. On an axis that is *merged* they count as more channels. On one that is
// not, they are *outer* phases, and are taken one at a time: by other blocks, or in later chunks of
// the sum.
//
// A pad of half the stride would make the merged phases of a row straddle two coarse pixels, and so
// cost one more. On the last axis, they then form two SIDES of the columns instead.
//
// Where the boxes are too few to fill the GPU, SPLITS blocks share each sum, SPLIT_CHUNKS apiece.
// Where few read each weight, an EXACT one stays WHOLE until it is in shared memory. Where fewer
// still do, each block GATHERS its own from W, and nothing is arranged beforehand.

TABLE(merged, MERGED)  // phases at a time: the stride, or 1
TABLE(box, BOX)
TABLE(spread, SPREAD)  // between a box's pixels: 1, or the dilation, which shrinks its halo
TABLE(window_extent, WINDOW_EXTENTS)  // box and halo, widened to whole packets
TABLE(window_step, WINDOW_STEPS)

INLINE constexpr int phase_taps(int axis) { return ceil_div(ksize(axis), stride(axis)); }
INLINE constexpr int halo(int axis) { return (phase_taps(axis) - 1) * dilate(axis); }
INLINE constexpr int apart(int axis) { return stride(axis) / merged(axis); }
// A phase beyond the kernel has no taps. A convolution leaves it out.
INLINE constexpr int outer_phases(int axis) {
  return UPWARD || apart(axis) < ksize(axis) ? apart(axis) : ksize(axis);
}
INLINE constexpr int merged_after(int axis) { return product_from<merged>(axis + 1); }

constexpr int SOURCE_PHASES = UPWARD ? 1 : merged_after(0),
              TARGET_PHASES = UPWARD ? merged_after(0) : 1;
constexpr int SOURCE_OUTER = UPWARD ? 1 : OUTER_PHASES, TARGET_OUTER = UPWARD ? OUTER_PHASES : 1;
constexpr int CHUNKS = ceil_div(SOURCE_CHANNELS, CHUNK* PAIR);  // in one outer phase
constexpr int TILES = ceil_div(TARGET_CHANNELS, TILE_CHANNELS) * TARGET_OUTER;
constexpr int VEC4S_PER_TAP = ceil_div(CHUNK * SOURCE_PHASES, 4);
constexpr int WINDOW_WORDS = VEC4S_PER_TAP * 4 * PLANE_PITCH,
              STAGE_WORDS = COLUMN_WORDS + WINDOW_WORDS;
constexpr int ARRANGED_WORDS = WHOLE ? PART_WORDS : COLUMN_WORDS;  // of a chunk

constexpr int ACROSS = UPWARD ? merged(LAST) : 1;  // results in a row, for each of its pixels
constexpr int RUN = ACROSS / SIDES;                // those that are adjacent columns

// Where the tile has a column of [channel][phase], and the reverse.
INLINE constexpr int placed(unsigned column) {
  return SIDES == 1 ? column : column / RUN % 2 * SIDE + column / ACROSS * RUN + column % RUN;
}
INLINE constexpr int in_order(unsigned place) {
  return SIDES == 1 ? place : place % SIDE / RUN * ACROSS + place / SIDE * RUN + place % RUN;
}

struct Window {
  static constexpr int WIDTH = PACKET, PACKETS = WINDOW_PACKETS, TEAM = WINDOW_TEAM, PLANES = CHUNK,
                       PITCH = SOURCE_PHASES * PLANE_PITCH;
  static constexpr int CHANNELS = SOURCE_CHANNELS;
  static constexpr bool OF_SAMPLES = false, IS_LEFT = true;
  static INLINE constexpr int phases(int axis) { return UPWARD ? 1 : merged(axis); }
  static INLINE constexpr int extent(int axis) { return window_extent(axis) * phases(axis); }
  static INLINE constexpr int step(int axis) { return spread(axis) * (UPWARD ? 1 : apart(axis)); }
  static INLINE int place(int axis, int i) {
    return i / phases(axis) * window_step(axis) +
           i % phases(axis) * merged_after(axis) * PLANE_PITCH;
  }
};

struct Weight {
  const item* place;
  bool exists;
};

// One word of a column, in a chunk. The second number of a pair belongs to the next source channel.
INLINE Weight weight_at(const item* W, int group, int tile, unsigned outer, int chunk, int vec4,
                        int i, int place, int half = 0) {
  const int column = in_order(place);
  const int target = tile * TILE_CHANNELS + column / TARGET_PHASES;
  const int plane = vec4 % VEC4S_PER_TAP * 4 + i,
            source = (chunk * CHUNK + plane / SOURCE_PHASES) * PAIR + half;
  unsigned phases = UPWARD ? column : plane, shifts = vec4 / VEC4S_PER_TAP;
  bool exists = (column < TILE_CHANNELS * TARGET_PHASES) & (target < TARGET_CHANNELS) &
                (plane < CHUNK * SOURCE_PHASES) & (source < SOURCE_CHANNELS);
  int tap = 0, tap_step = 1;
  INSIDE_OUT(axis) {
    const int shift = next_digit(&shifts, phase_taps(axis)),
              phase_tap = UPWARD ? phase_taps(axis) - 1 - shift : shift;
    int phase = next_digit(&phases, merged(axis));
    if (SIDES > 1 && axis == LAST) phase = (phase + RUN) % ACROSS;
    const int own = phase_tap * stride(axis) + phase + next_digit(&outer, outer_phases(axis));
    exists &= own < ksize(axis);
    tap += own * tap_step, tap_step *= ksize(axis);
  }
  return {W + filter_at(group, UPWARD ? source : target, UPWARD ? target : source) + tap,
          exists && shifts == 0};
}

#if !GATHERS
// Lays W out as [group][tile][outer phase][chunk][part][vec4][column][4], with zeros for what is
// lacking. A thread makes one column of a vec4. Its neighbours read taps that lie close to its own.
KERNEL_NAMED(arrange, 256, 1) {
  unsigned digits = blockIdx.x * 256 + threadIdx.x;
  const int near_column = next_digit(&digits, 4), outer_phase = next_digit(&digits, OUTER_PHASES);
  const int vec4 = next_digit(&digits, 2 * STEPS);
  const int column = next_digit(&digits, COLUMNS / 4) * 4 + near_column;
  const int chunk = next_digit(&digits, CHUNKS), serial = digits;
  const int tile = next_digit(&digits, TILES / TARGET_OUTER), group = digits;
  if (group >= GROUPS) return;

  word values[4][PAIR];
  UNROLLED(i, 4)
    UNROLLED(half, PAIR) {
      const Weight own = weight_at(second, group, tile, outer_phase, chunk, vec4, i, column, half);
      load_if<ITEM_BYTES>(own.exists, own.place, &values[i][half]);
    }
  word* const to = reinterpret_cast<word*>(arranged) + vec4 * VEC4_PITCH + 4 * column +
                   ((serial * OUTER_PHASES + outer_phase) * CHUNKS + chunk) * ARRANGED_WORDS;
  if (WHOLE)
    *reinterpret_cast<Words<4>*>(to) = {values[0][0], values[1][0], values[2][0], values[3][0]};
  else store<4>(to, [&](int half, int i) { return values[i][half]; });
}
#endif

// Calls visit(vec4, i, column) for this thread's words of a chunk. Those of a warp lie close
// together in W, and in different banks.
template <class Visit>
INLINE void each_gathered(Visit visit) {
  constexpr int VEC4S = UPWARD ? 1 : 8, ABREAST = THREADS / 4 / VEC4S;  // at a time
  const int thread = opaque(threadIdx.x), first_vec4 = thread / 4 % VEC4S,
            first_column = thread / 4 / VEC4S;
  UNROLLED(down, ceil_div(2 * STEPS, VEC4S))
    UNROLLED(across, ceil_div(COLUMNS, ABREAST)) {
      const int vec4 = first_vec4 + down * VEC4S, column = first_column + across * ABREAST;
      if ((2 * STEPS % VEC4S == 0 || vec4 < 2 * STEPS) &&
          (COLUMNS % ABREAST == 0 || column < COLUMNS))
        visit(vec4, thread % 4, column);
    }
}

// Each thread takes the words that it has copied, if threads copy, so this needs no barrier.
INLINE void make_parts(word* columns) {
  if constexpr (GATHERS) {
    each_gathered([&](int vec4, int i, int column) {
      word* const own = columns + vec4 * VEC4_PITCH + 4 * column + i;
      store<1>(own, [whole = *own](int, int) { return whole; });
    });
  } else {
#pragma unroll 2
    for (int at = 4 * threadIdx.x; at < PART_WORDS; at += 4 * THREADS) {
      const auto whole = *reinterpret_cast<const Words<4>*>(columns + at);
      store<4>(columns + at, [&](int, int i) { return whole.at[i]; });
    }
  }
  publish();
}

template <class T, int N = RESULT_PACKET>
struct alignas(N * sizeof(T)) Adjacent {
  T at[N];
};

// Sums wait in shared memory, [column][row], and leave it in the order of the target's pixels.
template <class Result, class Convert, class Redo>
INLINE void write_tile(const Tile& tile, const Layout& target, const number (&origin)[AXES],
                       const item* bias, const item* __restrict__ other, Result* __restrict__ out,
                       int channels, Convert convert, Redo redo) {
  constexpr int PITCH = ROWS + 4;
  constexpr int PACKET_ROWS = ceil_div(RESULT_PACKET, ACROSS),
                PACKET_PHASES = RESULT_PACKET / PACKET_ROWS;
  constexpr int PACKETS = BOX_PIXELS * TARGET_PHASES / RESULT_PACKET,
                SHARERS = PACKETS < THREADS ? THREADS / PACKETS : 1;
  float* const sums = reinterpret_cast<float*>(shared_words());
  __syncthreads();
  tile.each_sum([&](int row, int column, float sum) { sums[column * PITCH + row] = sum; });
  __syncthreads();
  for (unsigned packet = threadIdx.x; packet < PACKETS * SHARERS; packet += THREADS) {
    unsigned digits = packet * RESULT_PACKET;
    const int across = next_digit(&digits, ACROSS), row = next_digit(&digits, BOX_PIXELS);
    const int phase = next_digit(&digits, TARGET_PHASES / ACROSS) * ACROSS + across,
              first_channel = digits;
    unsigned rows = row, phases = phase;
    bool exists = true;
    number offset = 0;
    INSIDE_OUT(axis) {
      const int own = next_digit(&rows, box(axis)) * spread(axis);
      const number index =
          origin[axis] + (UPWARD ? own * stride(axis) + next_digit(&phases, merged(axis)) : own);
      exists &= is_within(index, target.size[axis]);
      offset += (exists ? index : 0) * target.step[axis];
    }
    if (!exists) continue;
    number to = offset + first_channel * target.channel_step;
    float total = 0;
#pragma unroll 8
    for (int channel = first_channel; channel < channels;
         channel += SHARERS, to += SHARERS * target.channel_step) {
      Adjacent<float, PACKET_ROWS> own[PACKET_PHASES];
      UNROLLED(i, PACKET_PHASES)
        own[i] = *reinterpret_cast<const Adjacent<float, PACKET_ROWS>*>(
            sums + (channel * (TARGET_PHASES / SIDES) + placed(phase + i)) * PITCH + row);
      const float shift = bias ? widen(bias[channel]) : 0;
      Adjacent<item> others = {};
      if (HAS_OTHER && SPLITS == 1) others = *reinterpret_cast<const Adjacent<item>*>(other + to);
      Adjacent<Result> results;
      UNROLLED(i, RESULT_PACKET) {
        const float sum = own[i % PACKET_PHASES].at[i / PACKET_PHASES];
        results.at[i] = convert(sum + shift, others.at[i]), total += sum;
      }
      *reinterpret_cast<Adjacent<Result>*>(out + to) = results;
    }
    if (total == total) continue;
#pragma unroll 1
    for (int i = first_channel * RESULT_PACKET; i < channels * RESULT_PACKET; ++i)
      if (const int channel = i / RESULT_PACKET; channel % SHARERS == first_channel)
        redo(offset + channel * target.channel_step + i % RESULT_PACKET);
  }
}

#if SPLITS > 1
// Each split's sums are laid out like the result.
KERNEL_NAMED(add_splits, 256, 1) {
  const number i = blockIdx.x * 256 + threadIdx.x;
  if (i >= sizes.count) return;
  real sum = 0;
#pragma unroll 8
  for (int split = 0; split < SPLITS; ++split) sum += workspace[split * sizes.count + i];
  out[i] = finish(sum, OTHER(i), p);
  if (sum != sum) redo_if_nan(first, second, bias, other, out, sizes, p, i);
}
#endif

KERNEL_NAMED(correlate, THREADS, BLOCKS) {
  const Layout &source = SOURCE, &target = TARGET;
  const int split = blockIdx.x % SPLITS, first_chunk = split * SPLIT_CHUNKS;
  const int tile_number = blockIdx.x / SPLITS % TILES;
  number flat = blockIdx.x / SPLITS / TILES, source_origin[AXES], target_origin[AXES];
  unsigned target_phase = tile_number;
  bool has_taps = true;
  INSIDE_OUT(axis) {
    const number piece = next_piece(&flat, sizes.pieces[axis]);
    number pixel = piece / spread(axis) * box(axis) * spread(axis) + piece % spread(axis);
    const int phase = UPWARD ? next_digit(&target_phase, apart(axis)) : 0;
    if (apart(axis) > ksize(axis)) has_taps &= phase < ksize(axis);
    if (UPWARD) pixel += (sizes.pad[axis] + apart(axis) - 1 - phase) / stride(axis);
    const number fine = pixel * stride(axis) + phase - sizes.pad[axis];
    source_origin[axis] = UPWARD ? pixel - halo(axis) : fine;
    target_origin[axis] = UPWARD ? fine : pixel;
  }
  if (SIDES > 1) target_origin[LAST] += RUN;
  const int group = flat, lead = source_origin[LAST] & (PACKET - 1);
  source_origin[LAST] -= lead;
  const item* const pixels = first + group * SOURCE_CHANNELS * source.channel_step;
  const word* const weights =
      reinterpret_cast<const word*>(arranged) +
      (group * TILES + tile_number) * (SOURCE_OUTER * CHUNKS * ARRANGED_WORDS);

  word* const shared = shared_words();
  if (CHUNK * SOURCE_PHASES % 4) {  // The planes that fill the last vec4 must be finite.
    for (int i = CHUNK * Window::PITCH + threadIdx.x; i < WINDOW_WORDS; i += THREADS)
      UNROLLED(stage, STAGES) shared[stage * STAGE_WORDS + COLUMN_WORDS + i] = 0;
  }
  Stager<Window> stager;
  const BulkCopies columns{};
  const auto fetch = [&](int serial, word* stage) {
    const int chunk = serial % CHUNKS;
    if (SOURCE_OUTER > 1 && (chunk == 0 || (SPLITS > 1 && serial == first_chunk))) {
      unsigned outer_phase = serial / CHUNKS;
      number origin[AXES];
      INSIDE_OUT(axis)
        origin[axis] = source_origin[axis] + next_digit(&outer_phase, outer_phases(axis));
      stager.locate(source, origin);
    }
    stager.fetch(pixels + chunk * CHUNK * PAIR * source.channel_step, source,
                 SOURCE_CHANNELS - chunk * CHUNK * PAIR, stage + COLUMN_WORDS);
    if constexpr (GATHERS)
      each_gathered([&](int vec4, int i, int column) {
        const Weight own = weight_at(second, group, tile_number / TARGET_OUTER,
                                     UPWARD ? tile_number % TARGET_OUTER : serial / CHUNKS, chunk,
                                     vec4, i, column);
        start_copy<1>(stage + vec4 * VEC4_PITCH + 4 * column + i, own.place, own.exists);
      });
    else
      columns.start<ARRANGED_WORDS>(serial - first_chunk, stage, weights + serial * ARRANGED_WORDS);
  };
  if (SOURCE_OUTER == 1) stager.locate(source, source_origin);
  Tile tile(
      [&](unsigned row) {
        int offset = lead;
        INSIDE_OUT(axis) offset += next_digit(&row, box(axis)) * window_step(axis);
        return offset;
      },
      PLANE_PITCH);
  // NVRTC unrolls a loop whole if it knows the count, whatever a pragma says.
  const int chunks =
      STAGES > 1 ? opaque(min(first_chunk + SPLIT_CHUNKS, SOURCE_OUTER * CHUNKS)) : 1;
  sum_chunks<STAGE_WORDS>(tile, first_chunk, has_taps ? chunks : 0, fetch,
                          [&](int serial, word* stage) {
                            stager.put(stage + COLUMN_WORDS);
                            if (!GATHERS) columns.await(serial - first_chunk);
                            if (WHOLE || GATHERS) make_parts(stage);
                          });

  const int first_channel = tile_number / TARGET_OUTER * TILE_CHANNELS,
            channel = group * TARGET_CHANNELS + first_channel;
  const int channels = min(TILE_CHANNELS, TARGET_CHANNELS - first_channel);
  const number start = channel * target.channel_step;
  const item* const offsets = bias && split == 0 ? bias + channel : nullptr;
  if constexpr (SPLITS > 1)
    write_tile(
        tile, target, target_origin, offsets, nullptr, workspace + split * sizes.count + start,
        channels, [](real sum, item) { return sum; }, [](number) {});
  else
    write_tile(
        tile, target, target_origin, offsets, HAS_OTHER ? other + start : nullptr, out + start,
        channels, [&](real sum, item b) { return finish(sum, b, p); },
        [&](number at) { redo_if_nan(first, second, bias, other, out, sizes, p, start + at); });
}
